"""`parlai-cem compare`: several systems on one task, in one table."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_text, split_lines, write_whole
from parlai_cem.data.text import ngrams, tokenize
from parlai_cem.evaluation import render
from parlai_cem.evaluation.metrics import bleu_signature
from parlai_cem.evaluation.recipe import WHOLE_FILE, Options, Recipe, System
from parlai_cem.evaluation.records import Answer, GoldTurn, Result
from parlai_cem.evaluation.scores import Bootstrap

_TRIGRAMS_SHOWN = 9
_CEM_TEST_TURNS = 5255  # The CEM paper's view of ED lacks the test split's last two conversations.


class Runner(Protocol):
    """How a comparison reaches ParlAI."""

    def gold_turns(self, data: Options) -> list[GoldTurn]: ...

    def learns_from(self, system: System, data: Options) -> bool: ...

    def run(self, system: System, data: Options, gold: list[GoldTurn], folder: Path) -> Result: ...


def compare(recipe: Recipe, folder: Path, common_turns: bool, runner: Runner) -> str:
    """Writes the reports into `folder`, and returns the table."""
    names = [system.name for system in recipe.systems]
    if not names or len(set(names)) < len(names):
        raise InputError("Give at least one system, each with its own name. NAME=WHAT names one.")
    data = {"task": "cem", "datatype": "valid", **recipe.data}
    if "," in data["task"] or data["datatype"] not in ("valid", "test"):
        raise InputError("Compare on one task, with the datatype valid or test.")
    is_unsplit = not {"dialogue_split", "valid_file", "test_file"} & set(data)
    if data["task"] == "cem:file" and is_unsplit and not any(runner.learns_from(s, data) for s in recipe.systems):
        data["dialogue_split"] = WHOLE_FILE[data["datatype"]]
    gold = runner.gold_turns(data)
    # Reply files go first, so that a wrong one is refused before hours of work.
    results = {s.name: _read_replies(s.replies, data, len(gold), common_turns) for s in recipe.systems if s.replies}
    results |= {s.name: runner.run(s, data, gold, folder) for s in recipe.systems if not s.replies}
    gold = gold[: min(len(result.answers) for result in results.values())]
    report = _report(data, gold, {name: results[name] for name in names})
    table = render.markdown(report)
    write_whole(folder / "report.json", json.dumps(report, indent=1))
    write_whole(folder / "report.md", render.markdown(report, intervals=True))
    write_whole(folder / "report.html", render.html(report))
    return table


def _read_replies(path: Path, data: Options, turns: int, common_turns: bool) -> Result:
    """Only their order says which turns the replies answer, so a file of any other length is a doubt."""
    replies = [Answer(line.strip()) for line in split_lines(read_text(path))]
    is_cems_view = (data["task"], data["datatype"], len(replies)) == ("cem", "test", _CEM_TEST_TURNS)
    if len(replies) != turns and not (is_cems_view and common_turns):
        advice = "They are the first ones, so pass --common-turns." if is_cems_view else "It needs one line for each."
        raise InputError(f"{path} has {len(replies)} replies, and the task has {turns} turns. {advice}")
    return Result(replies)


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
            (t.emotion, a.emotion) for t, a in zip(gold, answers, strict=True) if "emotion_acc" in a.sums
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
