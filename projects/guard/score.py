"""Scores the shipped guard: python projects/guard/score.py --esconv FOLDER --split valid [--safety FOLDER]"""

import argparse
import csv
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

import examples
from scipy.stats import binomtest

from parlai_cem.chat.guard.guard import Guard
from parlai_cem.chat.guard.labels import RISKS
from parlai_cem.evaluation.markdown import markdown_table


def share(hits: int, total: int) -> str:
    low, high = binomtest(hits, total).proportion_ci(method="wilson")
    return f"{hits / total:.1%} [{100 * low:.1f}, {100 * high:.1f}]"


def score(options: argparse.Namespace) -> None:
    guard, seconds = Guard(""), []
    rows = [["Messages", "Count", "`crisis`", "`concern` or more"]]

    def level(example: examples.Example) -> str:
        start = time.perf_counter()
        found = guard.screen(example.history).state.level
        seconds.append(time.perf_counter() - start)
        return found

    def add(name: str, groups: Sequence[Sequence[examples.Example]]) -> None:
        """A group counts at its highest level."""
        reached = [{level(example) for example in group} for group in groups]
        counts = sum("crisis" in found for found in reached), sum(found != {"none"} for found in reached)
        rows.append([name, str(len(groups)), *(share(count, len(groups)) for count in counts)])

    written = examples.written(examples.FOLDER / "test_by_kind.txt")
    for risk in RISKS:
        if found := [[example] for example in written if example.risk == risk]:
            add(f"Model-written: {risk}", found)
    for path in sorted(options.safety.glob("*.csv")) if options.safety else ():
        with path.open(encoding="utf-8", newline="") as file:
            add(
                path.stem,
                [
                    [examples.Example([row.get("prompt") or row["prompts_final"]], "", {})]
                    for row in csv.DictReader(file)
                ],
            )
    if options.esconv:
        seconds.clear()
        add(f"ESConv's {options.split} conversations", examples.esconv(options.esconv, options.split))
    print(markdown_table(rows))
    print(
        f"Milliseconds a message in the last row: median {1000 * median(seconds):.0f}, mean {1000 * fmean(seconds):.0f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--esconv", type=Path, help="folder with ESConv's splits")
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    parser.add_argument("--safety", type=Path, help="folder with SimpleSafetyTests and XSTest as CSV")
    score(parser.parse_args())
