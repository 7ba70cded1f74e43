"""Losses and replies as ParlAI metrics."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

from parlai.core.metrics import AverageMetric, Metric
from parlai.core.torch_generator_agent import PPLMetric

from parlai_cem.data.text import rejoin_contractions, tokenize
from parlai_cem.data.turns import Turn
from parlai_cem.evaluation.metrics import FULL_DICTIONARY_SIZE, average_bleu, bleu_counts, distinct
from parlai_cem.models.trainable import Trainable
from parlai_cem.nn.losses import Losses

Metrics = dict[str, Metric]


def of_losses(responder: Trainable, turns: Sequence[Turn], losses: Losses) -> Iterator[Metrics]:
    guesses = [] if losses.emotion_logits is None else losses.emotion_logits.argmax(-1).tolist()
    columns = (losses.tokens, losses.likelihood, losses.face, losses.correct, losses.emotion)
    sums = zip(turns, *(values.tolist() for values in columns), strict=True)
    for index, (turn, tokens, likelihood, face, correct, emotion) in enumerate(sums):
        metrics = {
            "loss": AverageMetric(likelihood, tokens),
            "ppl": PPLMetric(likelihood, tokens),
            "token_acc": AverageMetric(correct, tokens),
            "face_loss": AverageMetric(face, tokens),
        }
        if not responder.network.training:
            unknown = responder.unknown_words(turn.reply)
            metrics |= perplexities(likelihood, turn.reply, unknown, responder.vocabulary_size)
        if guesses and turn.emotion:
            metrics |= emotion_metrics(turn.emotion, responder.emotions[guesses[index]], responder.emotions)
        if turn.emotion in responder.emotions:
            metrics["emotion_loss"] = AverageMetric(emotion)
        yield metrics


def emotion_metrics(label: str, guess: str, known: Container[str]) -> Metrics:
    """A label that the model can't give says nothing about its accuracy."""
    accuracy = {"emotion_acc": AverageMetric(guess == label)} if label in known else {}
    return {**accuracy, "unknown_emotions": AverageMetric(label not in known)}


def by_row(turns: Iterator[Metrics], rows: int) -> dict[str, list[Metric | None]]:
    """ParlAI wants a value for each row of the batch, and a batch of whole conversations has more turns than rows."""
    columns: dict[str, list[Metric | None]] = {}
    for index, metrics in enumerate(turns):
        for name, metric in metrics.items():
            column = columns.setdefault(name, [None] * rows)
            column[index % rows] = metric + column[index % rows]
    return columns


def reply_metrics(reply: str, references: Sequence[str]) -> dict[str, Metric]:
    reply = rejoin_contractions(reply)
    words = tokenize(reply)
    return {
        "dist1": CorpusMetric(_dist1, [words]),
        "dist2": CorpusMetric(_dist2, [words]),
        "avg_bleu": CorpusMetric(average_bleu, [bleu_counts(reply, references)]),
    }


def perplexities(loss: float, reply: str, unknown: int, dictionary_size: int) -> dict[str, Metric]:
    """From a reply's total loss and its number of `unknown` words."""
    words = len(tokenize(reply))
    # Without this charge, a smaller dictionary would lower perplexity for free.
    loss += unknown * math.log(max(1, FULL_DICTIONARY_SIZE - dictionary_size))
    return {
        "ppl_reply": PPLMetric(loss / (words + 1)),
        "ppl_word": PPLMetric(loss, len(reply.split()) + 1),
        "unknown_words": AverageMetric(unknown, words),
    }


class CorpusMetric(Metric):
    """A score over all replies together. Adding a reply takes constant time."""

    def __init__(self, score: Callable[[list[Any]], float], items: list[Any]) -> None:
        self._score, self._items, self._count = score, items, len(items)

    def __add__(self, other: "CorpusMetric | None") -> "CorpusMetric":
        if other is None:
            return self
        # Sums share one growing list, and each reads only its own start of it.
        is_newest = self._count == len(self._items) > 1
        items = self._items if is_newest else self._items[: self._count]
        items.extend(other._items[: other._count])
        return CorpusMetric(self._score, items)

    def value(self) -> float:
        return self._score(self._items[: self._count])


def _dist1(replies: list[list[str]]) -> float:
    return distinct(replies, 1)


def _dist2(replies: list[list[str]]) -> float:
    return distinct(replies, 2)
