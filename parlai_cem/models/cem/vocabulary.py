"""CEM's word dictionary."""

from collections import Counter
from collections.abc import Iterable, Sequence

from parlai_cem.data.text import detokenize, learn_casing, tokenize
from parlai_cem.models.cem.model import UNKNOWN

_SPECIAL_WORDS = ("__null__", "__start__", "__end__", "__unk__")


class Vocabulary:
    def __init__(self, words: Sequence[str], casing: dict[str, str]) -> None:
        self.words, self.casing = list(words or _SPECIAL_WORDS), casing
        self.index = {word: index for index, word in enumerate(self.words)}
        self.counts: Counter[str] = Counter()
        # Training reads each utterance many times. Only `learn` adds to this, so chat never does.
        self._tokenized: dict[str, list[str]] = {}

    def tokenize(self, text: str) -> list[str]:
        return self._tokenized.get(text) or tokenize(text)

    def ids(self, words: Iterable[str]) -> list[int]:
        """A typed "__end__" is an unknown word, not a control token."""
        return [max(self.index.get(word, UNKNOWN), UNKNOWN) for word in words]

    def text(self, ids: Iterable[int]) -> str:
        return detokenize([self.words[token] for token in ids], self.casing)

    def learn(self, texts: Sequence[str]) -> None:
        self._tokenized = {text: tokenize(text) for text in texts}
        self.casing = learn_casing(texts) | self.casing
        self.counts = Counter(word for text in texts for word in self._tokenized[text])

    def grow(self, held_out: Sequence[str], min_count: int, max_size: int) -> None:
        """Appends new words, commonest in training first. Known words keep their ids."""
        counts = {word: 0 for text in held_out for word in tokenize(text)} | self.counts
        for word, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
            if word not in self.index and count >= min_count and not 0 <= max_size <= len(self.words):
                self.index[word] = len(self.words)
                self.words.append(word)
