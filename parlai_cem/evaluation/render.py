"""A comparison as Markdown, and as one self-contained page."""

from pathlib import Path
from random import Random
from typing import Any

import jinja2

from parlai_cem.evaluation.markdown import markdown_table
from parlai_cem.evaluation.recipe import WHOLE_FILE
from parlai_cem.evaluation.scores import METRICS

_EXAMPLES_SHOWN = 40
_SIGNIFICANT = 0.05
_INCOMPARABLE = "† Another tokenizer or dictionary: not comparable with the first ppl. Use ppl_reply or ppl_word."


def markdown(report: dict[str, Any], intervals: bool = False) -> str:
    return "\n".join([markdown_table(_rows(report, intervals)), *_notes(report, intervals), ""])


def html(report: dict[str, Any]) -> str:
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    turns = range(len(report["turns"]))
    return template.render(
        report=report,
        rows=_rows(report, intervals=True),
        notes=_notes(report, intervals=True),
        matrices={system["name"]: _matrix(system["confusion"]) for system in report["systems"] if system["confusion"]},
        examples=sorted(Random(0).sample(turns, min(_EXAMPLES_SHOWN, len(turns)))),
    )


def _rows(report: dict[str, Any], intervals: bool) -> list[list[str]]:
    systems = report["systems"]
    metrics = [metric for metric in METRICS if any(metric in system["scores"] for system in systems)]
    rows = [[s["name"], *(_cell(metric, s["scores"].get(metric), intervals) for metric in metrics)] for s in systems]
    return [["System", *metrics], *rows]


def _cell(metric: str, score: dict[str, Any] | None, intervals: bool) -> str:
    if score is None:
        return "n/a"
    form = ".3f" if metric.startswith(("emotion", "unknown")) else ".2f"
    text = format(score["value"], form)
    text += (
        "†"
        if not score["comparable"]
        else "*"
        if score["p_value"] is not None and score["p_value"] < _SIGNIFICANT
        else ""
    )
    if intervals:
        if score["interval"]:
            low, high = score["interval"]
            text += f" [{low:{form}}, {high:{form}}]"
        if (p := score["p_value"]) is not None:
            text += " p<0.001" if p < 0.001 else f" p={p:.3f}"
    return text


def _notes(report: dict[str, Any], intervals: bool) -> list[str]:
    data, systems = report["data"], report["systems"]
    part = (
        "the whole file" if data.get("dialogue_split") == WHOLE_FILE[data["datatype"]] else f"{data['datatype']} split"
    )
    notes = [f"{len(report['turns']):,} turns of {data['task']}, {part}. BLEU: {report['bleu_signature']}"]
    if intervals:
        notes.append("Brackets hold 95% intervals, from resampling conversations, where there are 20 or more.")
    if len(systems) > 1:
        notes.append(
            f"An asterisk marks a difference from {systems[0]['name']} at p < {_SIGNIFICANT} in a paired test."
        )
    if not all(score["comparable"] for system in systems for score in system["scores"].values()):
        notes.append(_INCOMPARABLE)
    return notes


def _matrix(confusion: list[list[Any]]) -> dict[str, list[int]]:
    counts = {(label, guess): count for label, guess, count in confusion}
    emotions = sorted({emotion for pair in counts for emotion in pair})
    return {label: [counts.get((label, guess), 0) for guess in emotions] for label in emotions}
