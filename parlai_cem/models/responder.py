"""The one interface between a model and everything that uses it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from parlai_cem.commonsense.cache import RecentInferences, cached_inferences
from parlai_cem.commonsense.source import Source, query_for
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Inferences, Reply, Turn
from parlai_cem.models.options import Options
from parlai_cem.nn.hardware import best_device
from parlai_cem.nn.losses import Losses

_INFERENCES_KEPT = 2048
_MAX_STOPS = 16


@dataclass(frozen=True)
class Steering:
    """One call's changes to a model's decoding."""

    temperature: float | None = None  # 0 is greedy
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()  # A reply ends before the first of these.
    avoid: Callable[[str | None], Sequence[str]] = lambda emotion: ()  # words, given the likeliest emotion

    def __post_init__(self) -> None:
        temperature, top_p, max_tokens = self.temperature, self.top_p, self.max_tokens
        if temperature is not None and not (
            type(temperature) in (int, float) and (temperature == 0 or 1e-4 <= temperature <= 2)
        ):
            raise InputError("temperature must be 0, or a number from 0.0001 to 2.")
        if top_p is not None and not (type(top_p) in (int, float) and 0 <= top_p <= 1):
            raise InputError("top_p must be a number from 0 to 1.")
        if max_tokens is not None and not (type(max_tokens) is int and max_tokens > 0):
            raise InputError("max_tokens must be a whole number above 0.")
        if not (self.seed is None or type(self.seed) is int):
            raise InputError("seed must be a whole number.")
        if len(self.stop) > _MAX_STOPS or not all(isinstance(text, str) for text in self.stop):
            raise InputError(f"stop must be a string, or a list of up to {_MAX_STOPS}.")


class Responder(ABC):
    """Generates replies to turns, and scores them if it can."""

    READS_EARLIER_INFERENCES: ClassVar[bool] = False
    SPEAKS_IN_A_CRISIS: ClassVar[bool] = False  # Otherwise the guard answers for it after a referral.
    FOLLOWS_PERSONA: ClassVar[bool] = False
    BATCH_SIZE: ClassVar[int] = 32  # for a server; more would keep people waiting for no gain

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()
        self.device = best_device(self.options.gpu, self.options.no_cuda)
        self.commonsense: Source | None = None
        self.emotions: list[str] = []
        self._recent = RecentInferences(_INFERENCES_KEPT if self.READS_EARLIER_INFERENCES else 0)

    @abstractmethod
    def generate(self, turns: Sequence[Turn], steering: Steering) -> list[Reply]:
        """Replies to prepared turns."""

    def score(self, turns: Sequence[Turn]) -> Losses | None:
        """The losses of prepared turns' own replies."""
        return None

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def prepared(self, turns: Sequence[Turn]) -> list[Turn]:
        """`turns` with their histories cut to size, and with any missing inferences."""
        cut = [replace(turn, history=turn.history[-self.options.turns_read :]) for turn in turns]
        if not (source := self.commonsense):
            return cut
        queries = []
        for turn, kept in zip(turns, cut, strict=True):
            # From the whole history, so that a message's inferences stay the same as the conversation goes on.
            places = range(0, len(kept.history) if self.READS_EARLIER_INFERENCES else 1, 2)
            known = turn.inferences is not None
            queries.append([query_for(source, turn.history[: len(turn.history) - n]) for n in places[known:]])
        found: dict[str, Inferences] = {}
        for is_live in (False, True):
            texts = [
                q for turn, own in zip(turns, queries, strict=True) if (turn.reply is None) == is_live for q in own
            ]
            # What people type in chat never reaches the disk.
            datapath = None if is_live else self.options.datapath
            inferred = cached_inferences(source, texts, datapath) if texts and datapath else self._recent(source, texts)
            found |= dict(zip(texts, inferred, strict=True))
        for turn, own in zip(cut, queries, strict=True):
            given = [] if turn.inferences is None else [turn.inferences]
            turn.inferences, *turn.earlier_inferences = given + [found[query] for query in own]
        return cut
