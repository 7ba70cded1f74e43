"""Scores with bootstrap intervals, and paired tests between systems."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from parlai_cem.data.text import ngrams, tokenize
from parlai_cem.evaluation.metrics import average_bleu, bleu_counts, distinct
from parlai_cem.evaluation.records import SUMMED_METRICS, Answer, GoldTurn

METRICS = (
    "ppl",
    "ppl_reply",
    "ppl_word",
    "emotion_acc",
    "dist1",
    "dist2",
    "avg_bleu",
    "unknown_words",
    "unknown_emotions",
)
RESAMPLES = 1000
_LEAST_FOR_INTERVALS = 20  # conversations; with fewer, resampling gives intervals that are too narrow

Array = NDArray[np.float64]


@dataclass
class Estimate:
    parts: Any  # a row of counts for each conversation
    score: Callable[[Array], float]  # of the rows' total
    errors: Array  # how far the value moves in each resample

    @property
    def value(self) -> float:
        return self.score(np.ones(self.parts.shape[0]) @ self.parts)

    def interval(self) -> tuple[float, float] | None:
        low, high = self.value + np.percentile(self.errors, [2.5, 97.5])
        return (float(low), float(high)) if self.parts.shape[0] >= _LEAST_FOR_INTERVALS else None

    def p_value(self, other: "Estimate") -> float:
        """A two-sided permutation test, which swaps whole conversations between the two. It holds at any size."""
        ours, theirs = (sparse.csr_matrix(parts, copy=True) for parts in (self.parts, other.parts))
        for parts in (ours, theirs):  # The later system may have n-grams that the earlier lacks.
            parts.resize(ours.shape[0], max(ours.shape[1], theirs.shape[1]))
        count, moves = ours.shape[0], (theirs - ours).T.tocsr()
        first, second = np.ones(count) @ ours, np.ones(count) @ theirs
        swaps = np.random.default_rng(0).integers(2, size=(RESAMPLES, count))
        gaps = [abs(self.score(first + (moved := moves @ swap)) - self.score(second - moved)) for swap in swaps]
        as_wide = np.count_nonzero(np.array(gaps) >= abs(self.score(first) - self.score(second)) - 1e-9)
        return float((1 + as_wide) / (1 + RESAMPLES))


class Bootstrap:
    """Resamples whole conversations, since the turns of one are not independent."""

    def __init__(self, gold: Sequence[GoldTurn]) -> None:
        self.gold = gold
        conversation = np.array(list(accumulate(int(len(turn.history) == 1) for turn in gold))) - 1
        count = conversation[-1] + 1
        self._members = sparse.csr_matrix((np.ones(len(gold)), (conversation, np.arange(len(gold)))))
        random = np.random.default_rng(0)
        self._draws = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        self._halves = random.permuted(np.tile(np.arange(count) % 2 == 0, (RESAMPLES, 1)), axis=1)
        self._ngram_ids: dict[tuple[str, ...], int] = {}

    def estimates(self, answers: Sequence[Answer]) -> dict[str, Estimate]:
        found = {}
        for name in SUMMED_METRICS:
            sums = [answer.sums.get(name, (0, 0)) for answer in answers]
            counted = [name in answer.sums for answer in answers]
            if any(counted) if "emotion" in name else all(counted):
                found[name] = self._from_sums(sums, _perplexity if "ppl" in name else _ratio)
        if "unknown_emotions" in found and not found["unknown_emotions"].value:
            del found["unknown_emotions"]
        if any(answer.text is not None for answer in answers):
            words = [tokenize(answer.text or "") for answer in answers]
            found |= {f"dist{size}": self._distinct(words, size) for size in (1, 2)}
            counts = [bleu_counts(a.text or "", t.references or [""]) for a, t in zip(answers, self.gold, strict=True)]
            found["avg_bleu"] = self._from_sums(counts, lambda totals: average_bleu([totals.tolist()]))
        return found

    def _from_sums(self, per_turn: Sequence[Sequence[float]], score: Callable[[Array], float]) -> Estimate:
        sums = self._members @ np.array(per_turn, dtype=float)
        return Estimate(sums, score, np.array([score(totals) for totals in self._draws @ sums]) - score(sums.sum(0)))

    def _distinct(self, replies: list[list[str]], size: int) -> Estimate:
        """Drawing a reply twice would lower Dist-n, so its spread comes from halves drawn without replacement.

        Dist-n also depends on the amount of text, so the halves are rescaled to the whole's value.
        """
        ids = self._ngram_ids
        cells = [(row, ids.setdefault(g, len(ids))) for row, words in enumerate(replies) for g in ngrams(words, size)]
        places = np.array(cells, dtype=int).reshape(-1, 2).T
        parts = self._members @ sparse.csr_matrix((np.ones(len(cells)), tuple(places)), (len(replies), len(ids) + 1))
        by_ngram = parts.T.tocsr()
        halves = np.array([_share_distinct(by_ngram @ half) for half in self._halves])
        return Estimate(parts, _share_distinct, distinct(replies, size) * (halves / max(halves.mean(), 1e-9) - 1))


def _share_distinct(counts: Array) -> float:
    return float(100 * np.count_nonzero(counts) / max(1, counts.sum()))


def _ratio(totals: Array) -> float:
    return float(totals[0] / max(totals[1], 1))


def _perplexity(totals: Array) -> float:
    return float(np.exp(_ratio(totals)))
