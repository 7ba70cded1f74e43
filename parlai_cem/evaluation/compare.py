"""`parlai-cem compare`: several systems on one task, in one table."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import write_whole
from parlai_cem.data.text import ngrams, tokenize
from parlai_cem.evaluation import render
from parlai_cem.evaluation.metrics import bleu_signature
from parlai_cem.evaluation.recipe import Options, Recipe, System
from parlai_cem.evaluation.records import GoldTurn, Result
from parlai_cem.evaluation.scores import Bootstrap

_TRIGRAMS_SHOWN = 9


class Runner(Protocol):
    """How a comparison reaches ParlAI."""

    def gold_turns(self, data: Options) -> list[GoldTurn]: ...

    def run(self, system: System, data: Options, gold: list[GoldTurn], folder: Path) -> Result: ...


def compare(recipe: Recipe, folder: Path, common_turns: bool, runner: Runner) -> str:
    """Writes the reports into `folder`, and returns the table."""
    names = [system.name for system in recipe.systems]
    if not names or len(set(names)) < len(names):
        raise InputError("Give at least one system, each with its own name. NAME=WHAT names one.")
    data = {"task": "cem", "datatype": "valid", **recipe.data}
    if "," in data["task"] or data["datatype"] not in ("valid", "test"):
        raise InputError("Compare on one task, with the datatype valid or test.")
    gold = runner.gold_turns(data)
    results = {}
    # Reply files go first, so that a wrong one is refused before hours of work.
    for system in sorted(recipe.systems, key=lambda system: system.replies is None):
        results[system.name] = result = runner.run(system, data, gold, folder)
        if not result.answers or (len(result.answers) != len(gold) and not common_turns):
            raise InputError(
                f"{system.replies or system.name} has {len(result.answers)} replies, "
                f"and the task has {len(gold)} turns. "
                "If they start at the same turn, --common-turns scores those that all systems have."
            )
    gold = gold[: min(len(result.answers) for result in results.values())]
    report = _report(data, gold, {name: results[name] for name in names})
    table = render.markdown(report)
    write_whole(folder / "report.json", json.dumps(report, indent=1))
    write_whole(folder / "report.md", render.markdown(report, intervals=True))
    write_whole(folder / "report.html", render.html(report))
    return table


def _report(data: dict[str, Any], gold: list[GoldTurn], results: dict[str, Result]) -> dict[str, Any]:
    bootstrap = Bootstrap(gold)
    estimates = {name: bootstrap.estimates(result.answers[: len(gold)]) for name, result in results.items()}
    first = next(iter(results))
    reference_tokenizer = next((results[name].tokenizer for name in results if "ppl" in estimates[name]), None)
    systems = []
    for name, result in results.items():
        answers = result.answers[: len(gold)]
        scores = {}
        for metric, estimate in estimates[name].items():
            comparable = metric != "ppl" or result.tokenizer == reference_tokenizer
            is_tested = comparable and name != first and metric in estimates[first]
            scores[metric] = {
                "value": estimate.value,
                "interval": estimate.interval(),
                "p_value": estimate.p_value(estimates[first][metric]) if is_tested else None,
                "comparable": comparable,
            }
        confusion = Counter(
            (t.emotion, a.emotion) for t, a in zip(gold, answers, strict=True) if t.emotion and a.emotion
        )
        systems.append(
            {
                "name": name,
                "scores": scores,
                "confusion": [[*pair, count] for pair, count in sorted(confusion.items())],
                "trigrams": _commonest_trigrams([answer.text or "" for answer in answers]),
                "replies": [{"text": a.text, "emotion": a.emotion, "commonsense": a.commonsense} for a in answers],
            }
        )
    return {
        "data": data,
        "bleu_signature": bleu_signature(),
        "systems": systems,
        "reference_trigrams": _commonest_trigrams([text for turn in gold for text in turn.references[:1]]),
        "turns": [asdict(turn) for turn in gold],
    }


def _commonest_trigrams(replies: Sequence[str]) -> list[tuple[str, float]]:
    """Each with the share of replies that hold it."""
    counts = Counter(
        " ".join(trigram)
        for reply in replies
        for trigram in sorted(set(ngrams(tokenize(reply), 3)))
        if all(word[0].isalnum() for word in trigram)
    )
    return [(trigram, count / len(replies)) for trigram, count in counts.most_common(_TRIGRAMS_SHOWN)]
