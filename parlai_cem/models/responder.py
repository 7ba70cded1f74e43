"""The one interface between a model and everything that uses it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from parlai_cem.commonsense.cache import cached_inferences
from parlai_cem.commonsense.source import Source
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Reply, Turn
from parlai_cem.models.options import Options
from parlai_cem.nn.hardware import best_device
from parlai_cem.nn.losses import Losses


@dataclass(frozen=True)
class Steering:
    """One call's changes to a model's decoding."""

    temperature: float | None = None  # 0 is greedy
    top_p: float | None = None
    max_tokens: int | None = None
    avoid: Callable[[str | None], Sequence[str]] = lambda emotion: ()  # words, given the likeliest emotion

    def __post_init__(self) -> None:
        temperature, top_p, max_tokens = self.temperature, self.top_p, self.max_tokens
        if temperature is not None and not (
            type(temperature) in (int, float) and (temperature == 0 or 1e-4 <= temperature <= 2)
        ):
            raise InputError("temperature must be 0, or a number from 0.0001 to 2.")
        if top_p is not None and not (type(top_p) in (int, float) and 1e-6 <= top_p <= 1):
            raise InputError("top_p must be a number above 0 and at most 1.")
        if max_tokens is not None and not (type(max_tokens) is int and max_tokens > 0):
            raise InputError("max_tokens must be a whole number above 0.")


class Responder(ABC):
    """Generates replies to turns, and scores them if it can."""

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()
        self.device = best_device(self.options.gpu, self.options.no_cuda)
        self.commonsense: Source | None = None
        self.emotions: list[str] = []

    @abstractmethod
    def generate(self, turns: Sequence[Turn], steering: Steering) -> list[Reply]:
        """Replies to prepared turns."""

    def score(self, turns: Sequence[Turn]) -> Losses | None:
        """The losses of prepared turns' own replies."""
        return None

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def turns_read(self) -> int:
        """How many of a conversation's latest utterances the model reads, or 0 for all."""
        return max(0, self.options.history_size)

    def prepared(self, turns: Sequence[Turn]) -> list[Turn]:
        """`turns` with their histories cut to size, and with any missing inferences."""
        turns = [replace(turn, history=turn.history[-self.turns_read() :]) for turn in turns]
        # What people type in chat never reaches the disk.
        for datapath, from_data_set in ((self.options.datapath, True), (None, False)):
            waiting = [turn for turn in turns if turn.inferences is None and (turn.reply is not None) == from_data_set]
            if waiting and (source := self.commonsense):
                texts = [turn.history[-1] for turn in waiting]
                found = cached_inferences(source, texts, datapath) if datapath else source.infer(texts)
                for turn, inferences in zip(waiting, found, strict=True):
                    turn.inferences = inferences
        return turns
