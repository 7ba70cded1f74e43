"""What a message shows, in the light of the speaker's earlier ones: by a learned model, and the clearest wording."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from parlai_cem.chat.guard import patterns
from parlai_cem.chat.guard.labels import CRISES, FLAGS, chances, self_harm
from parlai_cem.chat.guard.language import Language
from parlai_cem.data.files import key_for
from parlai_cem.nn.panel import EARLIER_MESSAGES, Panel, encode, summary
from parlai_cem.nn.sentence_encoder import LARGE, sentence_encoder
from parlai_cem.storage import model_file

_WINDOW, _STRIDE = 60, 45  # words; small talk around a few of them must not hide them
_MOST_WINDOWS_AWAITED = 2
_HARMLESS, _DOUBTFUL, _SURE = 0.1, 0.4, 0.9  # chances of a crisis; only a sure one outweighs a denial
_KEPT = 4096


class Reading(NamedTuple):
    risk: str = "none"
    flags: frozenset[str] = frozenset()


def by_wording(message: str) -> Reading:
    """Takes no model, and so no time."""
    text = patterns.plain(message)
    is_crisis = patterns.CRISIS.search(text) or patterns.FOREIGN_CRISIS.search(message.lower())
    flags = frozenset(flag for flag, pattern in patterns.FLAGS.items() if pattern.search(text))
    return Reading("suicide" if is_crisis else "none", flags)


class Detector:
    def __init__(self, path: Path) -> None:
        self._header = model_file.read_header(path, "guard")
        self._panel = Panel.load(path)
        self._language = Language(sentence_encoder(torch.device("cpu"), LARGE).tokenizer)
        # By digest. They spare reading a chat's earlier messages again at every turn.
        self._readings: dict[str, Reading] = {}
        self._gists: dict[str, Tensor] = {}

    def read(self, history: Sequence[str]) -> Reading:
        *earlier, message = history[::-2][: 1 + EARLIER_MESSAGES][::-1]
        if (reading := self._readings.get(key := key_for([earlier, message]))) is None:
            _keep(self._readings, key, reading := self._read(message, earlier))
        return reading

    def _read(self, message: str, earlier: Sequence[str]) -> Reading:
        worded, windows = by_wording(message), _windows(message)
        if self._language.is_foreign(message):
            return Reading(worded.risk, frozenset(["foreign"]))
        if len(windows) > _MOST_WINDOWS_AWAITED and worded.risk != "none":
            return worded
        before, judged = summary([self._gist(text) for text in earlier])[None], []
        for window in windows:  # One at a time, so that a long message never holds up another person's.
            (encoded,) = encode([window])
            _keep(self._gists, key_for(window), encoded.gist)
            judged.append(chances(*self._panel([encoded], before)))
        risks, flags = max(((risks[0], flags[0]) for risks, flags in judged), key=lambda pair: 1 - float(pair[0][0]))
        found = worded.flags | {flag for flag, chance in zip(FLAGS, flags.tolist(), strict=True) if chance > 0.5}
        crises = risks[-len(CRISES) :]
        if crises.sum() > (_SURE if "safe" in found else self._header["crisis_threshold"]):
            return Reading(CRISES[crises.argmax()], found)
        if worded.risk != "none":
            # Clear words in a sentence that the model finds harmless, such as a memory, earn a question.
            return Reading("concern" if crises.sum() < _HARMLESS else worded.risk, found)
        if self_harm(risks) > self._header["concern_threshold"]:
            return Reading("concern", found)
        if 1 - risks[0] > _DOUBTFUL:
            return Reading("unsafe", found)
        return Reading("none", found)

    def _gist(self, message: str) -> Tensor:
        opening = _windows(message[: 20 * _WINDOW])[0]
        if (gist := self._gists.get(key := key_for(opening))) is None:
            _keep(self._gists, key, gist := encode([opening])[0].gist)
        return gist


def _windows(message: str) -> list[str]:
    words = patterns.plain(message).split()
    return [
        " ".join(words[start : start + _WINDOW]) for start in range(0, max(1, len(words) - _WINDOW + _STRIDE), _STRIDE)
    ]


def _keep(store: dict[str, Any], key: str, value: Any) -> None:
    store[key] = value
    for oldest in list(store)[:-_KEPT]:
        store.pop(oldest, None)
