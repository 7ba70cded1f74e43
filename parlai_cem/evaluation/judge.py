"""The paper's human evaluation: blind pairs of replies out, and its Table 3 back."""

import csv
import io
import json
import string
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import openpyxl
from scipy.stats import binomtest

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_text, write_whole
from parlai_cem.data.tables import read_table
from parlai_cem.data.text import detokenize, tokenize
from parlai_cem.evaluation.markdown import markdown_table

ASPECTS = ("coherence", "empathy", "informativeness")
_INSTRUCTIONS = (
    "For each aspect write A, B or tie. Coherence: which reply fits the conversation better? "
    "Empathy: which shows more understanding of the speaker's situation and feelings? "
    "Informativeness: which says more about what the speaker said?"
)
_RATINGS = {"a": "a", "b": "b", "reply a": "a", "reply b": "b", **dict.fromkeys(("tie", "t", "same", "equal"), "tie")}


def write_sheet(report_path: Path, folder: Path, pairs: int, seed: int | None) -> str:
    report = _read_json(report_path, "systems", "report.json from `parlai-cem compare`")
    if len(report["systems"]) < 2:
        raise InputError(f"{report_path} has one system, and pairs need two.")
    if (folder / "key.json").exists():
        raise InputError(f"{folder}/key.json exists, and sheets already given out need it. Choose another --output.")
    random = Random(seed)
    ours, *others = report["systems"]
    turns = random.sample(range(len(report["turns"])), min(pairs, len(report["turns"])))
    items = [(other, turn) for other in others for turn in turns]
    random.shuffle(items)
    # Ids of letters survive a spreadsheet, and tell one set of sheets from another.
    batch = "".join(random.choices(string.ascii_lowercase, k=5))
    key, rows = {}, [[_INSTRUCTIONS], ["item", "conversation", "reply_a", "reply_b", *ASPECTS]]
    for number, (other, turn) in enumerate(items, 1):
        side = random.choice("ab")
        key[f"{batch}-{number}"] = {"other": other["name"], "side": side, "turn": turn}
        history = report["turns"][turn]["history"]
        lines = [f"{'Speaker' if (len(history) - n) % 2 else 'Listener'}: {text}" for n, text in enumerate(history)]
        # One system's lower case or spacing would give it away.
        replies = [detokenize(tokenize(system["replies"][turn]["text"] or ""), {}) for system in (ours, other)]
        cells = ["\n".join(lines), *(replies if side == "a" else replies[::-1])]
        rows.append([f"{batch}-{number}", *map(_as_text, cells), "", "", ""])
    write_whole(folder / "sheet.csv", _csv(rows).encode("utf-8-sig"))
    write_whole(folder / "key.json", json.dumps({"system": ours["name"], "items": key}, indent=1))
    return f"Give each rater a copy of {folder}/sheet.csv ({len(items)} pairs). Keep {folder}/key.json from them."


def score_sheets(key_path: Path, sheets: Sequence[Path]) -> str:
    key = _read_json(key_path, "items", "key.json from `parlai-cem judge sheet`")
    if len({path.resolve() for path in sheets}) < len(sheets):
        raise InputError("A sheet is named twice. Give each rater's once.")
    raters = [_read_ratings(path, key["items"]) for path in sheets]
    rows = [["Comparison", "Aspect", "Win %", "Lose %", "Tie %", "Kappa", "p"]]
    for other in sorted({item["other"] for item in key["items"].values()}):
        sides = {name: item["side"] for name, item in key["items"].items() if item["other"] == other}
        for aspect in ASPECTS:
            votes = [Counter(_outcome(rater[name][aspect], side) for rater in raters) for name, side in sides.items()]
            shares = [
                f"{100 * fmean(v[outcome] for v in votes) / len(raters):.1f}" for outcome in ("win", "lose", "tie")
            ]
            kappa = fleiss_kappa(votes)
            rows.append(
                [
                    f"{key['system']} vs. {other}",
                    aspect,
                    *shares,
                    "" if kappa is None else f"{kappa:.2f}",
                    f"{sign_test(votes):.3f}",
                ]
            )
    return markdown_table(rows) + f"\nRaters: {len(raters)}. Kappa is Fleiss'; p is a two-sided sign test over pairs."


def fleiss_kappa(votes: Sequence[Counter[str]]) -> float | None:
    """None where it is undefined: for one rater, or if all ratings are the same."""
    raters, totals = votes[0].total(), sum(votes, Counter[str]())
    if raters < 2 or len(totals) < 2:
        return None
    observed = fmean(sum(n * (n - 1) for n in item.values()) / (raters * (raters - 1)) for item in votes)
    by_chance = sum((n / totals.total()) ** 2 for n in totals.values())
    return (observed - by_chance) / (1 - by_chance)


def sign_test(votes: Sequence[Counter[str]]) -> float:
    """Each pair counts once, by its raters' balance: their votes on it are not independent."""
    won = [item["win"] > item["lose"] for item in votes if item["win"] != item["lose"]]
    return float(binomtest(sum(won), len(won)).pvalue) if won else 1.0


def _outcome(rating: str, our_side: str) -> str:
    return "tie" if rating == "tie" else "win" if rating == our_side else "lose"


def _read_ratings(path: Path, items: dict[str, Any]) -> dict[str, dict[str, str]]:
    columns = {name: (name,) for name in ("item", *ASPECTS)}
    ratings: dict[str, dict[str, str]] = {}
    for line, cells in read_table(_sheet_text(path), path, columns, list(columns)):
        item = cells["item"].lower()
        if item not in items and not any(cells[aspect] for aspect in ASPECTS):
            continue  # a rater's note
        if item not in items or item in ratings:
            raise InputError(f"{path}, line {line}: item '{item}' is repeated, or is not in this key.")
        for aspect in ASPECTS:
            if cells[aspect].lower() not in _RATINGS:
                raise InputError(f"{path}, line {line}: {aspect} of {item} is '{cells[aspect]}'. Write A, B or tie.")
        ratings[item] = {aspect: _RATINGS[cells[aspect].lower()] for aspect in ASPECTS}
    if missing := [item for item in items if item not in ratings]:
        raise InputError(f"{path} lacks {len(missing)} of the {len(items)} items, first {missing[0]}.")
    return ratings


def _sheet_text(path: Path) -> str:
    if path.suffix.lower() != ".xlsx":
        return read_text(path)
    try:
        rows = openpyxl.load_workbook(path, data_only=True).worksheets[0].values
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Can't read {path} as a workbook: {error}") from error
    # On one line each, rows keep their numbers in error messages.
    return _csv([" ".join(str(cell or "").split()) for cell in row] for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _csv(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def _read_json(path: Path, needed_key: str, description: str) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError:
        content = None
    if not isinstance(content, dict) or needed_key not in content:
        raise InputError(f"{path} is not a {description}.")
    return content
