"""What is kept of each turn when a system is run."""

from dataclasses import dataclass, field

from parlai_cem.data.text import rejoin_contractions
from parlai_cem.data.turns import Inferences

SUMMED_METRICS = ("ppl", "ppl_reply", "ppl_word", "unknown_words", "emotion_acc", "unknown_emotions")


@dataclass
class GoldTurn:
    history: list[str]
    references: list[str]
    emotion: str | None


@dataclass
class Answer:
    text: str | None
    emotion: str | None = None
    commonsense: Inferences | None = None
    sums: dict[str, tuple[float, float]] = field(default_factory=dict)  # a metric's numerator and denominator

    def __post_init__(self) -> None:
        self.text = self.text and rejoin_contractions(self.text)


@dataclass
class Result:
    answers: list[Answer]
    tokenizer: str | None = None  # `ppl` compares only between systems that share this
