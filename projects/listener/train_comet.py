"""Trains `--comet chat` on the corpus's model-written labels: python projects/listener/train_comet.py OUTPUT"""

import argparse
import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_cem.commonsense import chat
from parlai_cem.commonsense.atomic import content_words, word_f1
from parlai_cem.data.turns import AFFECTIVE_RELATION, RELATIONS, Inferences
from parlai_cem.nn.adapters import trained_weights
from parlai_cem.nn.hardware import best_device, mixed_precision
from parlai_cem.storage import model_file
from parlai_cem.storage.hub import model_folder

CORPUS = Path(__file__).with_name("corpus")
_BANK_SIZE, _LEAST_COUNT, _LEAST_OVERLAP = 400, 3, 0.5
_BATCH_SIZE, _HELD_OUT = 64, 0.02
_LOSS_WEIGHTS = {AFFECTIVE_RELATION: 1.0, "xWant": 0.6}
_OTHER_WEIGHT = 0.3
# A phrase that is not in the bank can't be pinned on anyone.
_MALICE = re.compile(r"\b(?:hurt|harm|kill|die|punish|revenge|get even|back at|cheat|steal|lie|mean|cruel|attack)\b")


class Example(NamedTuple):
    query: str
    emotion: str
    inferences: Inferences


def read_corpus(folder: Path) -> list[list[Example]]:
    conversations = []
    for line in (line for file in sorted(folder.glob("*.jsonl")) for line in file.read_bytes().splitlines()):
        spoken = [message for message in json.loads(line)["messages"] if message["role"] != "system"]
        texts = [message["content"] for message in spoken]
        labelled = ((n, message) for n, message in enumerate(spoken, 1) if message["role"] == "user")
        conversations.append(
            [Example(chat.Reader.query(texts[:n]), m["emotion"], m["commonsense"]) for n, m in labelled]
        )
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
    torch.manual_seed(options.seed)
    random, device, conversations = Random(options.seed), best_device(), read_corpus(options.corpus)
    random.shuffle(conversations)
    examples = [example for conversation in conversations for example in conversation]
    held_out = sum(map(len, conversations[: round(_HELD_OUT * len(conversations))]))
    banks = {relation: phrase_bank(examples[held_out:], relation) for relation in RELATIONS}
    wanted = {relation: targets(examples, relation, bank).to(device) for relation, bank in banks.items()}
    emotions = sorted({example.emotion for example in examples})
    labels = torch.tensor([emotions.index(example.emotion) for example in examples], device=device)

    folder = model_folder(options.base_model)
    reader, encoder = chat.Reader(folder), chat.build_encoder(options.base_model, folder, options.lora_rank)
    head = chat.build_head(encoder.config.hidden_size, sum(map(len, banks.values())))
    emotion_head = nn.Linear(encoder.config.hidden_size, len(emotions))  # only a help in training
    parts = nn.ModuleList([encoder, head, emotion_head]).to(device)

    def scores(queries: list[str]) -> tuple[dict[str, Tensor], Tensor]:
        with mixed_precision(device):
            states = chat.first_states(encoder, [reader.ids(query) for query in queries])
        by_relation = head(states.float()).split([len(bank) for bank in banks.values()], 1)
        return dict(zip(banks, by_relation, strict=True)), emotion_head(states.float())

    order = list(range(held_out, len(examples)))
    steps = options.epochs * len(range(0, len(order), _BATCH_SIZE))
    optimizer = torch.optim.AdamW([p for p in parts.parameters() if p.requires_grad], options.rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / (0.06 * steps), 1 - n / steps))
    for epoch in range(1, options.epochs + 1):
        parts.train()
        random.shuffle(order)
        for start in range(0, len(order), _BATCH_SIZE):
            rows = order[start : start + _BATCH_SIZE]
            logits, emotion_logits = scores([_retyped(examples[row].query, random) for row in rows])
            loss = F.cross_entropy(emotion_logits, labels[rows])
            for relation, part in logits.items():
                loss += _LOSS_WEIGHTS.get(relation, _OTHER_WEIGHT) * F.cross_entropy(part, wanted[relation][rows])
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parts.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        parts.eval()
        with torch.no_grad():
            logits, _ = scores([example.query for example in examples[:held_out]])
        hits = {r: (wanted[r][range(held_out), x.argmax(1)] > 0).float().mean() for r, x in logits.items()}
        print(f"Epoch {epoch}, held-out first picks:", *(f"{r} {share:.0%}" for r, share in hits.items()), flush=True)
        _save(options, folder, banks, encoder, head)


def _retyped(query: str, random: Random) -> str:
    """Neither capitals nor full stops say how someone feels."""
    return random.choice([query, query, query.lower(), re.sub(r"[.,']", "", query.lower())])


def _save(options: argparse.Namespace, folder: Path, banks: dict[str, list[str]], encoder: Any, head: Any) -> None:
    header = {"base_model": options.base_model, "base_revision": folder.name, "lora_rank": options.lora_rank}
    tensors = {f"encoder.{name}": x for name, x in trained_weights(encoder).items()} | head.state_dict(prefix="head.")
    model_file.save(options.output, chat.KIND, {**header, "phrases": banks}, model_file.halved(tensors))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--corpus", type=Path, default=CORPUS)
    parser.add_argument("--base-model", default="FacebookAI/roberta-large")
    parser.add_argument("--lora-rank", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rate", type=float, default=6e-4)
    parser.add_argument("--seed", type=int, default=0)
    train(parser.parse_args())
