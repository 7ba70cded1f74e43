"""The project's metrics, as docs/metrics.md defines them."""

from collections.abc import Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from parlai_cem.data.text import ngrams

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


@cache
def _bleu() -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(lowercase=True, force=True)
