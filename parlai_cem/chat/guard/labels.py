"""What the guard's model can find in a message."""

from torch import Tensor

CONCERNS = ("concern", "unsafe")
CRISES = ("suicide", "medical", "abuse", "child", "violence", "other")
RISKS = ("none", *CONCERNS, *CRISES)
FLAGS = ("acute", "means", "yes", "no", "safe", "number", "person", "bye", "minor", "about_listener")


def chances(by_gist: Tensor, by_words: Tensor) -> tuple[Tensor, Tensor]:
    """Of each risk and of each flag, from a panel's scores. Flags turn on small words, which a gist loses."""
    return ((by_gist + by_words)[:, : len(RISKS)] / 2).softmax(1), by_words[:, len(RISKS) :].sigmoid()


def self_harm(risks: Tensor) -> Tensor:
    return risks[..., RISKS.index("concern")] + risks[..., RISKS.index("suicide")]
