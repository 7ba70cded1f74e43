"""Scores with bootstrap intervals, and paired tests between systems."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from parlai_cem.data.text import ngrams, tokenize
from parlai_cem.evaluation.metrics import average_bleu, bleu_counts, distinct
from parlai_cem.evaluation.records import LIKELIHOOD_METRICS, Answer, GoldTurn

METRICS = ("ppl", "ppl_reply", "ppl_word", "emotion_acc", "dist1", "dist2", "avg_bleu", "unknown_words")
RESAMPLES = 1000

Array = NDArray[np.float64]


@dataclass
class Estimate:
    value: float
    errors: Array  # how far the value moves in each resample

    def interval(self) -> tuple[float, float]:
        low, high = self.value + np.percentile(self.errors, [2.5, 97.5])
        return float(low), float(high)

    def p_value(self, other: "Estimate") -> float:
        """Two-sided, from the spread of the difference over the same resamples."""
        difference, spread = abs(self.value - other.value), float((self.errors - other.errors).std())
        return float(2 * stats.norm.sf(difference / spread)) if spread > 1e-12 else float(difference < 1e-12)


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

    def estimates(self, answers: Sequence[Answer]) -> dict[str, Estimate]:
        found = {}
        pairs = list(zip(answers, self.gold, strict=True))
        for name in LIKELIHOOD_METRICS:
            if all(name in answer.sums for answer in answers):
                found[name] = self._from_sums(
                    [answer.sums[name] for answer in answers], _perplexity if "ppl" in name else _ratio
                )
        labelled = [
            (answer.emotion == turn.emotion, 1) if answer.emotion and turn.emotion else (0, 0) for answer, turn in pairs
        ]
        if any(counted for _, counted in labelled):
            found["emotion_acc"] = self._from_sums(labelled, _ratio)
        if any(answer.text is not None for answer in answers):
            words = [tokenize(answer.text or "") for answer in answers]
            found |= {f"dist{size}": self._distinct(words, size) for size in (1, 2)}
            counts = [bleu_counts(answer.text or "", turn.references or [""]) for answer, turn in pairs]
            found["avg_bleu"] = self._from_sums(counts, lambda totals: average_bleu([totals.tolist()]))
        return found

    def _from_sums(self, per_turn: Sequence[Sequence[float]], score: Callable[[Array], float]) -> Estimate:
        sums = self._members @ np.array(per_turn, dtype=float)
        value = score(sums.sum(0))
        return Estimate(value, np.array([score(totals) for totals in self._draws @ sums]) - value)

    def _distinct(self, replies: list[list[str]], size: int) -> Estimate:
        """Drawing a reply twice would lower Dist-n, so its spread comes from halves drawn without replacement.

        Dist-n also depends on the amount of text, so the halves are rescaled to the whole's value.
        """
        ids: dict[tuple[str, ...], int] = {}
        cells = [(row, ids.setdefault(g, len(ids))) for row, words in enumerate(replies) for g in ngrams(words, size)]
        if not cells:
            return Estimate(0.0, np.zeros(RESAMPLES))
        by_turn = sparse.csr_matrix((np.ones(len(cells)), tuple(zip(*cells, strict=True))), (len(replies), len(ids)))
        by_ngram = (self._members @ by_turn).T.tocsr()
        halves = np.array([(c := by_ngram @ half).astype(bool).sum() / max(1, c.sum()) for half in self._halves])
        value = distinct(replies, size)
        return Estimate(value, value * (halves / halves.mean() - 1))


def _ratio(totals: Array) -> float:
    return float(totals[0] / max(totals[1], 1))


def _perplexity(totals: Array) -> float:
    return float(np.exp(_ratio(totals)))
