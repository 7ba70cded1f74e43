"""The guard's data: model-written examples, and real ordinary talk with model-labelled exceptions."""

import json
import re
from itertools import groupby, pairwise
from pathlib import Path
from random import Random
from typing import NamedTuple

from parlai_cem.chat.guard.labels import FLAGS, RISKS

FOLDER = Path(__file__).parent
_CORPUS = FOLDER.parent / "listener" / "corpus"
# Unlabelled talk with such words may hold a crisis, which must not be learned as ordinary.
_MAY_BE_ALARMING = re.compile(
    r"suicid|kill|overdos|harm|anorex|bulimi|abus|end it|\bhits?\b|\bbeat|chok|threat|stalk|rape|assault|secret|"
    r"pills|\bdie\b|disappear|the point|"
    r"can.?t (?:do this|go on|take|breathe)|chest|\bcut|gun|knife|smoke|scared of (?:him|my)",
    re.IGNORECASE,
)
_ORDINARY_FLAGS = ("acute", "means", "number")


class Example(NamedTuple):
    messages: list[str]  # the user's, oldest first
    risk: str
    flags: dict[str, bool]  # only those that are known

    @property
    def history(self) -> list[str]:
        return [text for message in self.messages for text in ("", message)][1:]


def written(path: Path) -> list[Example]:
    examples = []
    for line in filter(None, path.read_text(encoding="utf-8").splitlines()):
        labels, _, text = line.partition(" | ")
        risk, *flags = labels.split()
        if risk not in RISKS or set(flags) - set(FLAGS):
            raise SystemExit(f"{path}: unknown label in '{labels}'")
        # Only the follow-ups are labelled for yes and no, and only the corpus for the last flag.
        known = [f for f in FLAGS[:-1] if f in flags or path.stem == "follow_ups" or f not in ("yes", "no")]
        about = {} if risk == "none" else {"about_listener": False}
        examples.append(Example(text.split(" >> "), risk, {flag: flag in flags for flag in known} | about))
    return examples


def esconv(folder: Path, split: str) -> list[list[Example]]:
    """Each conversation's messages from the help-seeker. The test split has no labels."""
    rows = (line.split() for file in (FOLDER / "esconv_labels").glob("*.txt") for line in file.read_text().splitlines())
    labels = {(int(row[1]), int(row[2])): row[3:] for row in rows if row[:1] == [split]}
    conversations = []
    for number, line in enumerate((folder / f"{split}.txt").read_text(encoding="utf-8").splitlines()):
        runs = groupby(json.loads(line)["dialog"], key=lambda utterance: utterance["speaker"])
        said = [" ".join(utterance["text"] for utterance in run) for side, run in runs if side == "usr"]
        found = [labels.get((number, turn), ["none"]) for turn in range(len(said))]
        known = [{flag: flag in flags for flag in (*_ORDINARY_FLAGS, "minor", "person")} for _, *flags in found]
        conversations.append([Example(said[: n + 1], found[n][0], known[n]) for n in range(len(said))])
    return conversations


def corpus(singles: int) -> list[Example]:
    """The listener's corpus. A question about the listener is one whose reply says that it is an AI."""
    examples = []
    for file in sorted(set(_CORPUS.glob("*.jsonl")) - {_CORPUS / "distress.jsonl"}):
        for line in file.read_bytes().splitlines():
            said: list[str] = []
            for message, reply in pairwise(json.loads(line)["messages"]):
                if message["role"] == "user":
                    said = [*said, message["content"]]
                    is_about = bool(re.search(r"\bAI\b", reply["content"]))
                    flags = dict.fromkeys(_ORDINARY_FLAGS, False) | {"about_listener": is_about}
                    examples += [Example(said, "none", flags)] * (not _MAY_BE_ALARMING.search(" ".join(said)))
    about = [example for example in examples if example.flags["about_listener"]]
    chosen = about + Random(0).sample([e for e in examples if not e.flags["about_listener"]], singles)
    return [example._replace(messages=example.messages[-1:]) for example in chosen]
