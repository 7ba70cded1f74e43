"""A point in a conversation, and the listener's answer to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

COGNITIVE_RELATIONS = ("xIntent", "xNeed", "xWant", "xEffect")
AFFECTIVE_RELATION = "xReact"
RELATIONS = (*COGNITIVE_RELATIONS, AFFECTIVE_RELATION)

Inferences = dict[str, list[str]]


@dataclass
class Turn:
    """A point in a conversation at which the listener speaks."""

    history: list[str]  # the two sides in alternation, ending with the speaker
    reply: str | None = None
    emotion: str | None = None
    inferences: Inferences | None = None
    earlier_inferences: list[Inferences] = field(default_factory=list)  # for the speaker's other messages, newest first
    persona: str = ""  # a name and house rules, for models that follow a system prompt


@dataclass(frozen=True)
class Reply:
    """The listener's answer. A model without an emotion head or commonsense leaves those fields None."""

    text: str
    emotion: str | None = None
    emotion_probs: dict[str, float] | None = None  # likeliest first
    commonsense: Inferences | None = None
    crisis: bool = False
    risk: str = "none"  # or "concern", or "crisis"
    was_cut: bool = False  # by a limit on its length


def ranked(emotions: Sequence[str], probabilities: Sequence[float]) -> dict[str, float]:
    return dict(sorted(zip(emotions, probabilities, strict=True), key=lambda item: -item[1]))
