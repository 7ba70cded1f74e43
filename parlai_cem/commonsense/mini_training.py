"""`parlai-cem train-comet`: trains the mini commonsense model on ATOMIC."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from parlai_cem.commonsense.atomic import Query, content_words, score_source
from parlai_cem.commonsense.first_person import as_message
from parlai_cem.commonsense.mini import END, MAX_WORDS, SHAPE, SPECIAL_WORDS, MiniComet, MiniSource
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import RELATIONS
from parlai_cem.nn.hardware import best_device, keep_freed_memory, mixed_precision
from parlai_cem.nn.packing import Packing
from parlai_cem.nn.sentence_encoder import sentence_encoder, word_vectors

_BATCH_SIZE = 192
_LEARNING_RATE = 2e-3
_MESSAGES_PER_HEAD = 2
_MIN_WORD_COUNT = 3
_MAX_HELD_OUT_HEADS = 400
_PEOPLE = (
    (r"\bperson ?x'?s\b|\bx's\b", "their"),
    (r"\bperson ?[yz]'?s\b|\b[yz]'s\b", "someone's"),
    (r"^(person ?x|x|he|she|they) ", ""),
    (r"\bperson ?x\b|\bx\b", "them"),
    (r"\bperson ?[yz]\b|\b[yz]\b", "someone"),
    # The speaker's gender is unknown.
    (r"\bhis( or |/| )her\b|\bhis\b", "their"),
    (r"\b(him|her)self\b", "themselves"),
    (r"\bhim\b", "them"),
)


def train(queries: Sequence[Query], output: Path, epochs: int, seed: int) -> float:
    """Saves the epoch that scores best on held-out events, and returns that score."""
    keep_freed_memory()
    torch.manual_seed(seed)
    random, device = Random(seed), best_device()
    heads = sorted({query.head for query in queries})
    held_out = set(random.sample(heads, min(_MAX_HELD_OUT_HEADS, len(heads) // 10)))
    if not held_out:
        raise InputError(f"Training needs at least 10 events with CEM's relations; the files have {len(heads)}.")
    tails: dict[str, dict[str, list[str]]] = {}
    for head, relation, texts in queries:
        if head not in held_out:
            tails.setdefault(head, {})[relation] = [tail for tail in map(_plain_tail, texts) if content_words(tail)]

    triples = [
        (head, r, tail.split()) for head, by_relation in tails.items() for r, ts in by_relation.items() for tail in ts
    ]
    counts = Counter(word for _, _, tail in triples for word in tail)
    words = [*SPECIAL_WORDS, *(word for word, count in counts.most_common() if count >= _MIN_WORD_COUNT)]
    ids = {word: index for index, word in enumerate(words)}
    examples = [
        (head, [RELATIONS.index(relation), *(ids[word] for word in tail), END])
        for head, relation, tail in triples
        if len(tail) <= MAX_WORDS and all(word in ids for word in tail)
    ]
    states = _encode_forms(tails, random, device)

    model = MiniComet(len(words))
    model.embedding.weight.data = word_vectors(words, SHAPE.width, device)
    source = MiniSource(model.to(device), words)
    optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, (0.9, 0.98), weight_decay=0.05, fused=True)
    starts = range(0, len(examples), _BATCH_SIZE)
    steps = epochs * len(starts)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / (0.04 * steps), 1 - n / steps))
    best = -1.0
    for epoch in range(1, epochs + 1):
        model.train()
        random.shuffle(examples)
        for start in tqdm(starts, f"Epoch {epoch}/{epochs}", leave=False, disable=None):
            batch = examples[start : start + _BATCH_SIZE]
            with mixed_precision(device):
                loss = _loss(model, [random.choice(states[head]) for head, _ in batch], [tail for _, tail in batch])
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        model.eval()
        score = score_source(source, [query for query in queries if query.head in held_out])
        print(f"Epoch {epoch}: commonsense score {score:.4f} on {len(held_out)} held-out events", flush=True)
        if score > best:
            best = score
            source.save(output)
    return best


def _plain_tail(tail: str) -> str:
    text = tail.lower().strip()
    for pattern, replacement in _PEOPLE:
        text = re.sub(pattern, replacement, text)
    return " ".join(re.findall(r"[a-z0-9]+(?:'[a-z]+)?", text))


def _encode_forms(
    tails: dict[str, dict[str, list[str]]], random: Random, device: torch.device
) -> dict[str, list[Tensor]]:
    """The encoder is frozen, so each event and its first-person forms are encoded once."""
    heads, states = list(tails), {}
    for start in tqdm(range(0, len(heads), 512), "Encoding events", leave=False, disable=None):
        chunk = heads[start : start + 512]
        forms = [[head, *(as_message(head, tails[head], random) for _ in range(_MESSAGES_PER_HEAD))] for head in chunk]
        with mixed_precision(device):
            encoded = iter(sentence_encoder(device).piece_states([text for texts in forms for text in texts]))
        states.update(
            {head: [next(encoded).bfloat16() for _ in texts] for head, texts in zip(chunk, forms, strict=True)}
        )
    return states


def _loss(model: MiniComet, states: list[Tensor], tails: list[list[int]]) -> Tensor:
    cache, gist = model.read(states)
    packing, inputs = Packing.of([tail[:-1] for tail in tails], gist.device)
    hidden = model.decoder(model.embed(inputs, gist.index_select(0, packing.sequence)), packing, cache)
    losses = F.cross_entropy(model.logits(hidden), packing.tokens([tail[1:] for tail in tails]), reduction="none")
    return losses[: packing.size].mean()
