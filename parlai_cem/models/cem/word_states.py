"""The frozen encoder's states for a data set's utterances, which are read many times."""

from collections.abc import Container, Sequence
from functools import cached_property

import torch
from torch import Tensor

from parlai_cem.nn.sentence_encoder import WIDTH, sentence_encoder

_MAX_WORDS = 1_200_000  # 0.9 GB, which holds all of ED

Words = tuple[str, ...]


class WordStateCache:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._starts: dict[Words, int] = {}
        self._used = 0
        self._latest: dict[Words, Tensor] = {}

    @cached_property
    def _states(self) -> Tensor:
        """One block: many small tensors, kept between short-lived large ones, would fragment the heap."""
        return torch.empty(_MAX_WORDS, WIDTH, dtype=torch.bfloat16, device=self._device)

    def for_scoring(self, utterances: Sequence[Words]) -> list[Tensor]:
        """Keeps one batch, unrounded: the next holds later turns of the same conversations."""
        known = self._latest | self._encode_new(utterances, self._latest)
        self._latest = {words: known[words] for words in utterances}
        return list(self._latest.values())

    def for_training(self, utterances: Sequence[Words]) -> list[Tensor]:
        new = self._encode_new(utterances, self._starts)
        for words, states in new.items():
            if self._used + len(words) <= _MAX_WORDS:
                self._states[self._used : self._used + len(words)] = states
                self._starts[words] = self._used
                self._used += len(words)
        return [new[w].bfloat16() if w in new else self._states.narrow(0, self._starts[w], len(w)) for w in utterances]

    def _encode_new(self, utterances: Sequence[Words], known: Container[Words]) -> dict[Words, Tensor]:
        missing = [words for words in utterances if words not in known]
        return dict(zip(missing, sentence_encoder(self._device).word_states(missing), strict=True))
