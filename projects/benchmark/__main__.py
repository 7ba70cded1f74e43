"""Times each feature beside its baseline, one fresh process at a time. Keep the machine otherwise idle.

python projects/benchmark [JOB ...] [--scale N ...]
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import cem_jobs
import coral_jobs
import encoder_jobs
import listener_jobs
import server_jobs

from parlai_cem.evaluation.markdown import markdown_table

JOBS = {
    job.__name__: job
    for module in (cem_jobs, coral_jobs, encoder_jobs, listener_jobs, server_jobs)
    for job in module.JOBS
}
# Each job's baseline. Others are measured against the yardstick.
BASELINES = {
    "bart_infer": "bart_infer_plain",
    "cem_start": "parlai_help",
    "coral_train": "coral_train_plain",
    "coral_generate": "coral_generate_plain",
    "coral_chat": "coral_chat_plain",
    "encoder_start": "encoder_start_transformers",
    "listener_chat": "peer_chat",
    "listener_8_clients": "peer_8_clients",
    "serve_referral": "serve_one_client",
    "serve_32_clients": "serve_one_client",
}


def run_here(name: str, scale: int) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        rate, note = JOBS[name](scale)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(json.dumps([rate, note, peak / (1e9 if sys.platform == "darwin" else 1e6)]))


def run_apart(name: str, scale: int) -> tuple[float, str, float]:
    arguments = [sys.executable, str(Path(__file__).parent), name, "--here", "--scale", str(scale)]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-2000:]}")
    return tuple(json.loads(done.stdout.splitlines()[-1]))


def run_all(names: list[str], scales: list[int]) -> None:
    rates: dict[str, float] = {}
    rows = [["Job", "Scale", "A second", "Baseline", "Times baseline", "Peak GB", "Counts"]]
    needed = {*names, *(BASELINES.get(name, "yardstick") for name in names if name not in BASELINES.values())}
    for name in (name for name in JOBS if name in needed):
        baseline = "" if name in ("yardstick", *BASELINES.values()) else BASELINES.get(name, "yardstick")
        # Baselines repeat one small step, so more input would not change their rates. A start has no input.
        for scale in scales if baseline and not name.endswith("_start") else [1]:
            rates[name], note, peak = run_apart(name, scale)
            ratio = f"{rates[name] / rates[baseline]:.2f}" if baseline else ""
            rows.append([name, str(scale), f"{rates[name]:.3g}", baseline, ratio, f"{peak:.1f}", note])
            print(*rows[-1], sep="\t", file=sys.stderr, flush=True)
    print(markdown_table(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(JOBS)} (default: all)")
    parser.add_argument("--scale", type=int, nargs="+", default=[1, 10], help="amounts of input (default: 1 10)")
    parser.add_argument("--bart", help="a BART-large for the bart_infer jobs, which are otherwise left out")
    parser.add_argument("--peer", help="the peer as a GGUF file, for the listener jobs, which are otherwise left out")
    parser.add_argument("--listener", default="zoo:cem", help="the model that is timed against the peer")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    if options.bart:
        os.environ[cem_jobs.BART_VARIABLE] = options.bart
    if options.peer:
        os.environ[listener_jobs.PEER_VARIABLE] = options.peer
        os.environ[listener_jobs.LISTENER_VARIABLE] = options.listener
    if options.here:
        run_here(options.jobs[0], options.scale[0])
    else:
        left_out = ("bart",) * (not options.bart) + ("peer", "listener") * (not options.peer)
        run_all(options.jobs or [name for name in JOBS if not name.startswith(left_out)], options.scale)
