"""Trains `--comet chat` on the corpus's model-written labels: python projects/listener/train_comet.py OUTPUT"""

import argparse
import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from parlai_cem.commonsense import chat
from parlai_cem.commonsense.atomic import content_words, word_f1
from parlai_cem.data.turns import AFFECTIVE_RELATION, RELATIONS, Inferences
from parlai_cem.nn.panel import Panel
from parlai_cem.nn.panel_training import Inputs, fit
from parlai_cem.storage import model_file

CORPUS = Path(__file__).with_name("corpus")
_BANK_SIZE, _LEAST_COUNT, _LEAST_OVERLAP = 400, 3, 0.5
_WEIGHTS = {AFFECTIVE_RELATION: 1.0, "emotion": 1.0, "xWant": 0.6}
# A phrase that is not in the bank can't be pinned on anyone.
_MALICE = re.compile(r"\b(?:hurt|harm|kill|die|punish|revenge|get even|back at|cheat|steal|lie|mean|cruel|attack)\b")


class Example(NamedTuple):
    talk: list[str]
    inferences: Inferences


def read_corpus(folder: Path) -> list[list[Example]]:
    conversations = []
    for line in (line for file in sorted(folder.glob("*.jsonl")) for line in file.read_bytes().splitlines()):
        said = [message for message in json.loads(line)["messages"] if message["role"] == "user"]
        texts = [chat.as_read(message["content"]) for message in said]
        labels = [{**message["commonsense"], "emotion": [message["emotion"]]} for message in said]
        conversations.append([Example(texts[:count], found) for count, found in enumerate(labels, 1)])
    return conversations


def phrase_bank(examples: list[Example], relation: str) -> list[str]:
    counts = Counter(phrase.lower() for example in examples for phrase in example.inferences[relation])
    is_aim = relation in ("xIntent", "xWant", "xNeed")
    usable = (p for p, count in counts.most_common() if count >= _LEAST_COUNT and not (is_aim and _MALICE.search(p)))
    return list(usable)[:_BANK_SIZE]


def targets(examples: list[Example], relation: str, bank: list[str]) -> Tensor:
    """A rare phrase counts for the bank's closest ones. The first of a message's phrases counts double."""
    words = [content_words(phrase) for phrase in bank]

    @cache
    def closest(phrase: str) -> Tensor:
        own = content_words(phrase)
        overlap = torch.tensor([2.0 * (phrase == p) + word_f1(own, w) for p, w in zip(bank, words, strict=True)])
        return F.normalize((overlap >= overlap.max().clamp(min=_LEAST_OVERLAP)).float(), 1, 0)

    rows = [[closest(p.lower()) for p in example.inferences[relation]] for example in examples]
    return F.normalize(torch.stack([sum(row, row[0]) for row in rows]), 1)


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    examples = [example for conversation in read_corpus(CORPUS) for example in conversation]
    banks = {relation: phrase_bank(examples, relation) for relation in (*RELATIONS, "emotion")}
    wanted = {relation: targets(examples, relation, bank) for relation, bank in banks.items()}
    sizes, talks = [*map(len, banks.values())], [example.talk for example in examples]
    messages, earlier = Inputs(talks, options.cache)(talks)

    def loss(scores: Tensor, rows: Tensor) -> Tensor:
        parts = zip(banks, scores.split(sizes, 1), strict=True)
        return torch.stack([_WEIGHTS.get(r, 0.3) * F.cross_entropy(x, wanted[r][rows]) for r, x in parts]).sum()

    panel = Panel(2, sum(sizes))
    fit(panel, messages, lambda rows: earlier[rows], loss, options.epochs)
    model_file.save(options.output, chat.KIND, {"phrases": banks}, model_file.halved(panel.state_dict()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("comet-states.pt"), help="1 GB (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=7)
    train(parser.parse_args())
