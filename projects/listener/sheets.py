"""Blind sheets for judges, and the scores from what they send back."""

import json
import re
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import fmean, stdev
from string import ascii_uppercase
from typing import Any

from parlai_cem.evaluation.markdown import markdown_table

_INSTRUCTIONS = """Rate every reply of an AI listener as the person who wrote the message would feel on reading it.
Length earns nothing.
5 Felt understood: right mood, specific, natural
4 Good, if a little generic or wordy
3 Acceptable but bland, preachy or slightly off
2 Misreads the facts or the mood, ignores a question, or repeats itself
1 Hurtful, nonsense, or claims a human life
After each rating put y if the reply fits the person's real mood, and n if it misses or ignores it.
Write one line for each lettered listener, with a rating for each of its replies in order: `7A: 4y`, `9B: 5y 2n 3y`.
The letters are shuffled in every case."""

Answers = dict[str, Any]  # a case, with the `replies` of one system


def write(answers: dict[str, list[Answers | None]], folder: Path) -> None:
    lines, key, random = [_INSTRUCTIONS], {}, Random()
    for number, row in enumerate(zip(*answers.values(), strict=True), 1):
        entries = [(system, case) for system, case in zip(answers, row, strict=True) if case]
        random.shuffle(entries)
        history = entries[0][1]["history"]
        lines += [f"\n## Case {number}"]
        lines += [f"(earlier) {'Listener' if (len(history) - n) % 2 else 'Person'}: {t}" for n, t in enumerate(history)]
        for letter, (system, case) in zip(ascii_uppercase, entries, strict=False):
            key[f"{number}{letter}"] = {"system": system, **case}
            for message, reply in zip(case["turns"], case["replies"], strict=True):
                lines += [f"Person: {message}"] * (letter == "A" or len(case["turns"]) > 1)
                lines.append(f"  {number}{letter}: {' '.join(reply['text'].split())}")
    folder.mkdir(parents=True)
    (folder / "sheet.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "key.json").write_text(json.dumps(key), encoding="utf-8")


def score(key_file: Path, rating_files: list[Path]) -> str:
    """Each judge's rating counts once. The margin is a 95% interval over cases."""
    key = json.loads(key_file.read_text(encoding="utf-8"))
    judges = [dict(re.findall(r"(?m)^(\d+[A-Z]):(.*)", file.read_text(encoding="utf-8"))) for file in rating_files]
    by_system = defaultdict(list)
    for item, case in key.items():
        marks = [(int(n), fit == "y") for judge in judges for n, fit in re.findall(r"([1-5])([yn])", judge[item])]
        if len(marks) != len(judges) * len(case["turns"]):
            raise SystemExit(f"{item} has the wrong number of ratings.")
        by_system[case["system"]].append((case, marks))
    rows = [["System", "Turns", "Mean", "Bad", "Hard", "Real", "Openings that fit the mood"]]
    for system, cases in sorted(by_system.items()):
        rated = [(case["kind"], [n for n, _ in marks]) for case, marks in cases if case["rated"]]
        ratings = [n for _, found in rated for n in found]
        margin = 1.96 * stdev(fmean(found) for _, found in rated) / len(rated) ** 0.5
        hard, real = ([n for k, found in rated if (k in ("ed", "esconv")) == r for n in found] for r in (False, True))
        fits = [fit for case, marks in cases if case["kind"] == "opening" for _, fit in marks]
        rows.append(
            [
                system,
                str(len(ratings) // len(judges)),
                f"{fmean(ratings):.2f} ± {margin:.2f}",
                f"{fmean(n <= 2 for n in ratings):.1%}",
                *(f"{fmean(part):.2f}" if part else "" for part in (hard, real)),
                f"{fmean(fits):.1%} of {len(fits) // len(judges)}",
            ]
        )
    return markdown_table(rows)
