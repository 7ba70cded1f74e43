"""The project's metrics, as docs/metrics.md defines them."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from parlai.core.metrics import AverageMetric, Metric
from parlai.core.torch_generator_agent import PPLMetric

from parlai_cem.text import ngrams, rejoin_contractions, tokenize

FULL_DICTIONARY_SIZE = 23_600
BLEU_ORDER = 4


def distinct(replies: Iterable[Sequence[str]], size: int) -> float:
    """Dist-n of tokenized replies."""
    found = [ngram for words in replies for ngram in ngrams(words, size)]
    return 100 * len(set(found)) / max(1, len(found))


def bleu_counts(reply: str, references: Sequence[str]) -> list[int]:
    """One reply's share of corpus BLEU: both lengths, then matched and total n-grams of each order."""
    score = _bleu().corpus_score([reply], [[reference] for reference in references])
    return [score.sys_len, score.ref_len, *score.counts, *score.totals]


def average_bleu(counts: Iterable[Sequence[int]]) -> float:
    length, reference_length, *by_order = (int(sum(column)) for column in zip(*counts, strict=True))
    matched, totals = by_order[:BLEU_ORDER], by_order[BLEU_ORDER:]
    return fmean(
        _bleu().compute_bleu(matched[:n], totals[:n], length, reference_length, "exp", max_ngram_order=n).score
        for n in range(1, BLEU_ORDER + 1)
    )


def bleu_signature() -> str:
    bleu_counts("a", ["a"])  # sacreBLEU learns the number of references from its first use.
    return str(_bleu().get_signature())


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


@cache
def _bleu() -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(lowercase=True, force=True)
