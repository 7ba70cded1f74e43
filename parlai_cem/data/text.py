"""CEM's word tokenization, and the way back from its words to ordinary text."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")

_NEGATED = ("do", "does", "did", "could", "are", "is", "was", "were")
_CONTRACTIONS = {
    **{f"{verb}n't": f"{verb} not" for verb in _NEGATED},
    **{f"{word}'s": f"{word} is" for word in ("it", "that", "what", "there")},
    **{f"{word}'re": f"{word} are" for word in ("you", "they", "there")},
    **{f"{word}'d": f"{word} would" for word in ("i", "you")},
    **{f"{word}'ve": f"{word} have" for word in ("i", "we")},
    "i'm": "i am",
    "you'll": "you will",
    "can't": "cannot",
    "won't": "will not",
}
_CONTRACTION = re.compile("|".join(_CONTRACTIONS))
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+")
_PLAIN = re.compile(r"(?:(?!gonna|wanna|gotta|gimme|lemme)[a-z]+(?:'(?:s|m|d|ll|re|ve)|n't)?(?:,? |[.!?]?$))+")
_PLAIN_WORD = re.compile(r"\bcan(?=not\b)|[a-z]+(?=n't)|n't|'?[a-z]+|\S")
_MID_SENTENCE_WORD = re.compile(r"(?<=[a-z,] )[A-Za-z]+")
_REJOIN = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"(?i)\b({'|'.join(_NEGATED)}) not\b", r"\1n't"),
        (r"\bcan not\b", "can't"),
        (r"\bwill not\b", "won't"),
        (r"\b(gon|wan) na\b", r"\1na"),
        (r"\bgot ta\b", "gotta"),
        (r" (n't|'(?:s|m|d|ll|re|ve))\b", r"\1"),
        (r"`` ?", '"'),
        (r" ?''", '"'),
        (r" ([.,!?;:%)])", r"\1"),
        (r"([($]) ", r"\1"),
        (r":([()])", r" :\1"),
        (r"\bi\b", "I"),
    )
]


def split_sentences(text: str) -> list[str]:
    return _SENTENCE_BREAK.split(text)


def tokenize(text: str) -> list[str]:
    text = _CONTRACTION.sub(lambda match: _CONTRACTIONS[match[0]], text.lower().translate(_STRAIGHT_QUOTES))
    return [word for sentence in split_sentences(text) for word in _words(sentence)]


def _words(sentence: str) -> list[str]:
    """Most sentences are plain, and so spare NLTK's time and the second that importing it takes."""
    return _PLAIN_WORD.findall(sentence) if _PLAIN.fullmatch(sentence) else _word_tokenizer().tokenize(sentence)


def detokenize(words: Sequence[str], casing: Mapping[str, str]) -> str:
    """Cased and punctuated text."""
    text = " ".join(casing.get(word, word) for word in words)
    for pattern, replacement in _REJOIN:
        text = pattern.sub(replacement, text)
    text = re.sub(r"(^|[.!?] )([a-z])", lambda match: match[1] + match[2].upper(), text).rstrip(",; ")
    return text + "." if text[-1:].isalnum() else text


def rejoin_contractions(text: str) -> str:
    """ParlAI's default tokenizer writes "i ' m", which would match no reference and count as three words."""
    return re.sub(r"(?<=\w) ' (?=(?:s|t|m|d|ll|re|ve)\b)", "'", text)


def learn_casing(texts: Iterable[str]) -> dict[str, str]:
    """The words that usually have capitals in mid-sentence, such as names."""
    forms = Counter(word for text in texts for word in _MID_SENTENCE_WORD.findall(text))
    commonest = {form.lower(): form for form, _ in reversed(forms.most_common())}
    return {word: form for word, form in commonest.items() if word != form}


def ngrams(items: Sequence[Item], size: int) -> list[tuple[Item, ...]]:
    return list(zip(*(items[start:] for start in range(size)), strict=False))


def encodable(text: str) -> str:
    """Terminals and JSON can deliver lone surrogates, which tokenizers reject."""
    return text.encode(errors="replace").decode()


@cache
def _word_tokenizer() -> Any:
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()
