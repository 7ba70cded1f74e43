"""What every commonsense model offers, and how `--comet` names one."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import torch

from parlai_cem import model_file

COGNITIVE_RELATIONS = ("xIntent", "xNeed", "xWant", "xEffect")
AFFECTIVE_RELATION = "xReact"
RELATIONS = (*COGNITIVE_RELATIONS, AFFECTIVE_RELATION)
PER_RELATION = 5
COMET_BART = "mismayil/comet-bart-ai2"
COMET_HELP = "Commonsense model: mini, bart, a file from train-comet, or a seq2seq hub id or folder."

Inferences = dict[str, list[str]]


class Source(Protocol):
    fingerprint: str  # changes with the weights and the decoding settings
    batch_size: int

    def infer(self, texts: Sequence[str]) -> list[Inferences]: ...


def infer_all(source: Source, texts: Sequence[str]) -> Iterator[dict[str, Inferences]]:
    """Inferences for each distinct text, in batches of similar length."""
    ordered = sorted(dict.fromkeys(texts), key=len)
    for start in range(0, len(ordered), source.batch_size):
        batch = ordered[start : start + source.batch_size]
        yield dict(zip(batch, source.infer(batch), strict=True))


@cache
def load_source(name: str, device: torch.device) -> Source:
    if name == "mini" or Path(name).is_file():
        from parlai_cem.commonsense.mini import MiniSource

        return MiniSource.load(model_file.shipped("comet_mini") if name == "mini" else Path(name), device)
    from parlai_cem.commonsense.seq2seq import Seq2SeqSource

    return Seq2SeqSource(COMET_BART if name == "bart" else name, device)
