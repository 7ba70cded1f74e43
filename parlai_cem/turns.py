"""What passes between an agent and its model."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from parlai_cem.commonsense.source import Inferences


@dataclass
class Turn:
    """A point in a conversation at which the listener speaks."""

    history: list[str]  # the two sides in alternation, ending with the speaker
    reply: str | None = None
    emotion: str | None = None
    inferences: Inferences | None = None


class Prediction(NamedTuple):
    """A model's teacher-forced output for a batch of turns, without padding."""

    logits: Tensor  # [reply tokens, vocabulary], perhaps followed by filler rows
    targets: Tensor  # [reply tokens]
    turn: Tensor  # [reply tokens], the turn that each belongs to
    emotion_logits: Tensor | None  # [turns, emotions]
    emotion_votes: Tensor | None = None  # [turns, emotions, classifiers], if `emotion_logits` combines several


@dataclass(frozen=True)
class Reply:
    """The listener's answer. A model without an emotion head or commonsense leaves those fields None."""

    text: str
    emotion: str | None = None
    emotion_probs: dict[str, float] | None = None  # likeliest first
    commonsense: Inferences | None = None
    crisis: bool = False
