"""CEM's word dictionary."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from parlai.core.dict import DictionaryAgent
from parlai.core.opt import Opt

from parlai_cem.cem.model import UNKNOWN
from parlai_cem.text import detokenize, learn_casing, tokenize


class CemDictionary(DictionaryAgent):
    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        self.casing: dict[str, str] = {}
        # Training reads each utterance many times. Only `learn` adds to this, so chat never does.
        self._tokenized: dict[str, list[str]] = {}

    def tokenize(self, text: str, building: bool = False) -> list[str]:
        return self._tokenized.get(text) or tokenize(text)

    def ids(self, words: Iterable[str]) -> list[int]:
        """A typed "__end__" is an unknown word, not a control token."""
        return [max(self.tok2ind.get(word, UNKNOWN), UNKNOWN) for word in words]

    def txt2vec(self, text: str, vec_type: type = list) -> list[int]:
        return self.ids(self.tokenize(text))

    def vec2txt(self, vector: Iterable[int], delimiter: str = " ") -> str:
        return detokenize([self.ind2tok[int(token)] for token in vector], self.casing)

    def learn(self, texts: Sequence[str], add_words: bool = True) -> None:
        """Appends the new words of `texts`, commonest first. Known words keep their ids."""
        self._tokenized = {text: tokenize(text) for text in texts}
        self.casing = learn_casing(texts) | self.casing
        counts = Counter(word for text in texts for word in self._tokenized[text])
        for word, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            if word in self or (add_words and count >= self.minfreq and not 0 <= self.maxtokens <= len(self)):
                self[word] = count
