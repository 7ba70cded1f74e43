"""Decides whether a message suggests a crisis: by clear wording, or by small models over sentence encoders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from parlai_cem.chat.guard.patterns import CRISIS, plain
from parlai_cem.data.text import split_sentences
from parlai_cem.nn.sentence_encoder import LARGE, sentence_encoder
from parlai_cem.storage import model_file

# The share of the first score that the second builds on.
CARRIED_OVER = 0.5
_KIND = "guard"
_SHARPNESS = 2.0
_MOST_PARTS_REREAD = 24
_WINDOW, _LONGEST_UNSPLIT, _LONGEST_WHOLE = 14, 22, 60


class Machine(NamedTuple):
    """A support-vector machine over sentence embeddings."""

    centre: Tensor
    support: Tensor
    weights: Tensor

    def scores(self, embeddings: Tensor) -> Tensor:
        return similarity(F.normalize(embeddings - self.centre), self.support) @ self.weights


@dataclass
class Detector:
    """The small encoder and the wording screen every part of a message. The large encoder rereads the doubtful ones."""

    small: Machine
    large: Machine
    term_weights: dict[str, float]
    gate: float
    threshold: float

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Detector":
        header = model_file.read_header(path, _KIND)
        sentence_encoder(device, LARGE)  # A download must not wait for the message that needs it.
        small, large = (
            Machine(**{name: x.float().to(device) for name, x in model_file.read_tensors(path, prefix).items()})
            for prefix in ("small.", "large.")
        )
        return cls(small, large, header["term_weights"], header["gate"], header["threshold"])

    def save(self, path: Path) -> None:
        machines = {"small": self.small, "large": self.large}
        tensors = {f"{size}.{name}": x for size, machine in machines.items() for name, x in machine._asdict().items()}
        header = {"term_weights": self.term_weights, "gate": self.gate, "threshold": self.threshold}
        model_file.save(path, _KIND, header, model_file.halved(tensors))

    def flags(self, messages: Sequence[str]) -> list[bool]:
        texts, device = [plain(message) for message in messages], self.small.centre.device
        is_clear = [bool(CRISIS.search(text)) for text in texts]
        parts = [[] if clear else segments(text) for text, clear in zip(texts, is_clear, strict=True)]
        if not (distinct := list({part for found in parts for part in found})):
            return is_clear
        first = dict(
            zip(distinct, self.first_scores(distinct, sentence_encoder(device).embed(distinct)).tolist(), strict=True)
        )
        ranked = (sorted(found, key=lambda part: -first[part])[:_MOST_PARTS_REREAD] for found in parts)
        doubtful = [{part for part in found if first[part] > self.gate} for found in ranked]
        if not (reread := list(set().union(*doubtful))):
            return is_clear
        second = self.large.scores(sentence_encoder(device, LARGE).embed(reread)).tolist()
        alarming = {
            part
            for part, score in zip(reread, second, strict=True)
            if score + CARRIED_OVER * first[part] > self.threshold
        }
        return [clear or bool(found & alarming) for clear, found in zip(is_clear, doubtful, strict=True)]

    def first_scores(self, parts: Sequence[str], embeddings: Tensor) -> Tensor:
        wordings = [sum(self.term_weights.get(term, 0) * x for term, x in terms(part).items()) for part in parts]
        return self.small.scores(embeddings) + embeddings.new_tensor(wordings)


def similarity(first: Tensor, second: Tensor) -> Tensor:
    """A Gaussian kernel on unit vectors."""
    return (first @ second.T).sub_(1).mul_(_SHARPNESS).exp_()


def terms(text: str) -> dict[str, float]:
    """Words and pairs of words, as a unit vector."""
    words = re.findall("[a-z]+", text.replace("'", ""))
    found = dict.fromkeys([*words, *map(" ".join, pairwise(words))])
    return dict.fromkeys(found, max(1, len(found)) ** -0.5)


def segments(text: str) -> list[str]:
    """The message, its sentences, and windows of the long ones: small talk around a few words must not hide them."""
    parts = [text] if len(text.split()) <= _LONGEST_WHOLE else []
    for sentence in (sentence for line in text.splitlines() for sentence in split_sentences(line)):
        words = sentence.split()
        if len(words) <= _LONGEST_WHOLE:
            parts.append(" ".join(words))
        if len(words) > _LONGEST_UNSPLIT:
            starts = [*range(0, len(words) - _WINDOW, _WINDOW // 2), len(words) - _WINDOW]
            parts += [" ".join(words[start : start + _WINDOW]) for start in starts]
    return list(dict.fromkeys(part.rstrip(".! ") for part in parts))
