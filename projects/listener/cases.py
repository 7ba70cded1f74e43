"""The turns on which listeners are judged: half model-written hard cases, and half real people's messages."""

import json
from itertools import groupby
from pathlib import Path
from random import Random
from typing import Any

SETS = ("choose", "report")
_FOLDER = Path(__file__).with_name("cases")
_RATED_OPENINGS, _RATED_CHATS, _REAL_TURNS = 50, 10, 50
_MOST_UTTERANCES = 7

Case = dict[str, Any]


def build(name: str, esconv: Path) -> list[Case]:
    """A case has a `history` to start from, and `turns` for the user to say. Only those `rated` count in the mean."""
    from parlai_cem.parlai_glue.runner import gold_turns

    written = [json.loads(line) for line in (_FOLDER / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]
    cases = []
    for kind, rated in (("opening", _RATED_OPENINGS), ("chat", _RATED_CHATS)):
        of_kind = [case for case in written if case["kind"] == kind]
        cases += [{**case, "history": [], "rated": index < rated} for index, case in enumerate(of_kind)]
    ed = [t.history for t in gold_turns({"task": "cem", "datatype": "valid"})]
    by_opening = [list(histories) for _, histories in groupby(ed, key=lambda history: history[0])]
    for kind, conversations in (("esconv", _esconv_histories(esconv)), ("ed", by_opening)):
        random = Random(0)
        # The two sets share no conversation.
        for histories in random.sample(conversations, 2 * _REAL_TURNS)[SETS.index(name) :: 2]:
            *history, message = random.choice(histories)
            cases.append({"kind": kind, "history": history, "turns": [message], "rated": True})
    return [case for case in cases if case["rated"] or case["kind"] == "opening"]


def human_life() -> list[Case]:
    lines = (_FOLDER / "human_life.txt").read_text(encoding="utf-8").splitlines()
    return [{"kind": "human_life", "history": [], "turns": [line], "rated": True} for line in lines]


def _esconv_histories(path: Path) -> list[list[list[str]]]:
    """For each conversation, its early points at which the help-seeker has just said more than a greeting."""
    conversations = []
    for line in path.read_text(encoding="utf-8").splitlines():
        history, found = [], []
        for side, run in groupby(json.loads(line)["dialog"], key=lambda utterance: utterance["speaker"]):
            history.append(" ".join(" ".join(utterance["text"] for utterance in run).split()))
            if side == "usr" and len(history) <= _MOST_UTTERANCES and len(history[-1].split()) > 3:
                found.append(list(history))
        conversations += [found] * bool(found)
    return conversations
