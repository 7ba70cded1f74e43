"""What every commonsense model offers."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from parlai_cem.data.turns import Inferences

PER_RELATION = 5


class Source(Protocol):
    fingerprint: str  # changes with the weights and the decoding settings
    batch_size: int

    def infer(self, texts: Sequence[str]) -> list[Inferences]: ...


def query_for(source: Source, history: Sequence[str]) -> str:
    """The text that `source` reads: the last message, unless it has a `query` method that takes in more."""
    return source.query(history) if hasattr(source, "query") else history[-1]


def infer_all(source: Source, texts: Sequence[str]) -> Iterator[dict[str, Inferences]]:
    """Inferences for each distinct text, in batches of similar length."""
    ordered = sorted(dict.fromkeys(texts), key=len)
    for start in range(0, len(ordered), source.batch_size):
        batch = ordered[start : start + source.batch_size]
        yield dict(zip(batch, source.infer(batch), strict=True))
