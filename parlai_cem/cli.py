"""The `parlai-cem` command. Each subcommand imports what it needs, so that the others start quickly."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parlai_cem.data.errors import InputError

_INFER_WINDOW = 1024
_LISTENER_OPTIONS = (
    "helplines crisis_guard persona alert_url alert_text engine_url engine_model engine_timeout datapath"
)


def main(argv: Sequence[str] | None = None) -> None:
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    parser = _parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown and arguments.run is not _compare:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.teacher_options = unknown
    try:
        arguments.run(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="parlai-cem", description="Tools beside the `parlai` command.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str, group: Any = commands) -> Any:
        subparser = group.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    comet_help = "mini (default), chat, bart, a file from train-comet, or a seq2seq hub id or folder"
    add = command("infer", _infer, "Write commonsense inferences as JSON Lines, for one utterance a line.")
    add("input", nargs="?", default="-", help="text file (default: standard input)")
    add("--comet", default="mini", help=comet_help)

    add = command("train-comet", _train_comet, "Train the mini commonsense model on ATOMIC.")
    add("triples", nargs="+", type=Path, help="files of head, relation and tail, or a folder of such .tsv files")
    add("-o", "--output", type=Path, default=Path("comet-mini.safetensors"), help="default: %(default)s")
    add("--epochs", type=_positive, default=8)
    add("--seed", type=int, default=0)

    add = command("score-comet", _score_comet, "Print a commonsense model's score on ATOMIC queries.")
    add("queries", type=Path, help="JSON Lines of head, relation and tails")
    add("--comet", default="mini", help=comet_help)

    add = command("compare", _compare, "Score systems on one task, and write a table and reports.")
    add("systems", nargs="+", help="a YAML recipe, and any [NAME=] zoo name, model file, agent, endpoint or replies")
    add("-t", "--task", help="default: cem")
    add("-dt", "--datatype", choices=["valid", "test"], help="default: valid")
    add("--dialogue-file", help="for -t cem:file; any other option of the teacher may follow the systems")
    add("-dp", "--datapath", help="ParlAI's data folder")
    add("-o", "--output", type=Path, default=Path("comparison"), help="folder (default: %(default)s)")
    add("--common-turns", action="store_true", help="accept replies to the CEM paper's 5,255 test turns")

    summary = "Human evaluation: write blind rating sheets, or score filled-in ones."
    steps = commands.add_parser("judge", help=summary, description=summary).add_subparsers(
        required=True, metavar="STEP"
    )
    add = command("sheet", _judge_sheet, "Pair the first system of a comparison with each of the others.", steps)
    add("report", type=Path, help="report.json from compare, or its folder")
    add("-o", "--output", type=Path, default=Path("judging"), help="folder (default: %(default)s)")
    add("--pairs", type=_positive, default=100, help="for each other system (default: %(default)s)")
    add("--seed", type=int, help="default: random, so that raters can't work out the key")
    add = command("score", _judge_score, "Turn the raters' sheets into wins, losses, kappa and a sign test.", steps)
    add("key", type=Path, help="key.json, written with the sheet")
    add("sheets", nargs="+", type=Path, help="one filled-in CSV or .xlsx for each rater")

    add = command("export", _export, "Write a merged model that llama.cpp or vLLM can serve.")
    add("-mf", "--model-file", required=True, help="Coral, or CEM over a --base-model")
    add("-o", "--output", type=Path, default=Path("exported"), help="folder (default: %(default)s)")

    add = command("serve", _serve, "Serve a chat page and an OpenAI-style API.")
    add("-mf", "--model-file", default="zoo:coral", help="default: %(default)s")
    add("--host", default="127.0.0.1", help="beyond localhost, PARLAI_CEM_API_KEY must be set (default: %(default)s)")
    add("--port", type=int, default=8000)
    add("--helplines", help="YAML file of helplines for the crisis referral")
    add("--crisis-guard", type=_truth, metavar="true|false", help="default: true")
    add("--persona", help="YAML file with a name, a greeting and house rules")
    add("--alert-url", help="post here when a conversation first reaches a crisis")
    add(
        "--alert-text", type=_truth, metavar="true|false", help="put the person's message in the alert (default: false)"
    )
    add("--engine-url", help="an OpenAI-compatible endpoint that writes the replies")
    add("--engine-model", help="default: the first that the endpoint lists")
    add("--engine-timeout", type=float, help="seconds (default: 60)")
    add("--allow-origin", action="append", default=[], help="a browser app that may call the API; repeat for more")
    add("--temperature", type=float, help="sample at this temperature (default: the model's own decoding)")
    add("--client-decoding", type=_truth, metavar="true|false", help="let clients set temperature and top_p freely")
    add("-dp", "--datapath", help="ParlAI's data folder")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above 0")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError("must be true or false")
    return text.lower() == "true"


def _infer(arguments: argparse.Namespace) -> None:
    from parlai_cem.commonsense.loading import load_source
    from parlai_cem.commonsense.source import infer_all
    from parlai_cem.data.files import decode, read_text, split_lines
    from parlai_cem.nn.hardware import best_device, keep_freed_memory

    text = decode(sys.stdin.buffer.read(), "standard input") if arguments.input == "-" else read_text(arguments.input)
    lines = [line.strip() for line in split_lines(text) if line.strip()]
    keep_freed_memory()
    source = load_source(arguments.comet, best_device())
    for start in range(0, len(lines), _INFER_WINDOW):
        window = lines[start : start + _INFER_WINDOW]
        found = {text: inferences for batch in infer_all(source, window) for text, inferences in batch.items()}
        print("\n".join(json.dumps({"text": line, **found[line]}) for line in window), flush=True)


def _train_comet(arguments: argparse.Namespace) -> None:
    from parlai_cem.commonsense.atomic import read_triples
    from parlai_cem.commonsense.mini_training import train

    if arguments.output.exists():
        raise InputError(f"{arguments.output} exists. Move it, or choose another --output.")
    files = [file for path in arguments.triples for file in (sorted(path.glob("*.tsv")) if path.is_dir() else [path])]
    train(read_triples(files), arguments.output, arguments.epochs, arguments.seed)
    print(f"Saved. Use it with --comet {arguments.output}")


def _score_comet(arguments: argparse.Namespace) -> None:
    from parlai_cem.commonsense.atomic import read_queries, score_source
    from parlai_cem.commonsense.loading import load_source
    from parlai_cem.nn.hardware import best_device

    queries = read_queries(arguments.queries)
    print(f"{score_source(load_source(arguments.comet, best_device()), queries):.4f}")


def _compare(arguments: argparse.Namespace) -> None:
    from parlai_cem.evaluation.compare import compare
    from parlai_cem.evaluation.recipe import Recipe, read_recipe, system_from_argument
    from parlai_cem.parlai_glue import runner

    recipe = Recipe([])
    for argument in arguments.systems:
        part = (
            read_recipe(Path(argument))
            if argument.endswith((".yaml", ".yml"))
            else Recipe([system_from_argument(argument)])
        )
        recipe = Recipe(recipe.systems + part.systems, recipe.data | part.data)
    given = {name: getattr(arguments, name) for name in ("task", "datatype", "dialogue_file", "datapath")}
    recipe.data |= {name: value for name, value in given.items() if value is not None}
    words = [word for option in arguments.teacher_options for word in option.split("=", option.startswith("-"))]
    if len(words) % 2 or not all(word.startswith("-") for word in words[::2]):
        raise InputError(f"Give the systems first, and then each option with one value, not: {' '.join(words)}")
    recipe.data |= {
        name.lstrip("-").replace("-", "_"): value for name, value in zip(words[::2], words[1::2], strict=True)
    }
    print(compare(recipe, arguments.output, arguments.common_turns, runner))
    print(f"Reports: {arguments.output}/report.html, .md and .json")


def _judge_sheet(arguments: argparse.Namespace) -> None:
    from parlai_cem.evaluation.judge import write_sheet

    report = arguments.report / "report.json" if arguments.report.is_dir() else arguments.report
    print(write_sheet(report, arguments.output, arguments.pairs, arguments.seed))


def _judge_score(arguments: argparse.Namespace) -> None:
    from parlai_cem.evaluation.judge import score_sheets

    print(score_sheets(arguments.key, arguments.sheets))


def _export(arguments: argparse.Namespace) -> None:
    from parlai_cem.models.lm.export import export

    print(export(arguments.model_file, arguments.output))


def _serve(arguments: argparse.Namespace) -> None:
    from parlai_cem.chat.server.admission import API_KEY_VARIABLE
    from parlai_cem.chat.server.app import Settings, serve

    key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    settings = Settings(key, arguments.allow_origin, arguments.temperature, bool(arguments.client_decoding))
    options = {name: getattr(arguments, name) for name in _LISTENER_OPTIONS.split()}
    serve(arguments.model_file, arguments.host, arguments.port, settings, **options)
