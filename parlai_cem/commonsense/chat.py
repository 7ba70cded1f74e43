"""`--comet chat`: reads a message in its conversation, and picks from a bank of phrases for each relation."""

from collections.abc import Sequence
from pathlib import Path

import torch

from parlai_cem.commonsense.source import PER_RELATION
from parlai_cem.data.files import digest
from parlai_cem.data.turns import RELATIONS, Inferences
from parlai_cem.nn.panel import EARLIER_MESSAGES, Panel, encode, summary
from parlai_cem.storage import model_file

KIND = "comet-chat"
_BETWEEN_MESSAGES = "\x1e"
_MOST_WORDS = 120
_GIST_SHARE = 0.4


class ChatSource:
    batch_size = 64

    def __init__(self, path: Path) -> None:
        self._banks = model_file.read_header(path, KIND)["phrases"]
        self._panel, self.fingerprint = Panel.load(path), digest(path)[:16]

    @staticmethod
    def query(history: Sequence[str]) -> str:
        """The speaker's last messages, oldest first."""
        return _BETWEEN_MESSAGES.join(map(as_read, history[::-2][: 1 + EARLIER_MESSAGES][::-1]))

    def infer(self, texts: Sequence[str]) -> list[Inferences]:
        talks = [[*map(as_read, text.split(_BETWEEN_MESSAGES))] for text in texts]
        distinct = list({message for talk in talks for message in talk})
        encoded = dict(zip(distinct, encode(distinct), strict=True))
        earlier = torch.stack([summary([encoded[message].gist for message in talk[:-1]]) for talk in talks])
        by_gist, by_words = self._panel([encoded[talk[-1]] for talk in talks], earlier)
        parts = (_GIST_SHARE * by_gist + (1 - _GIST_SHARE) * by_words).split([*map(len, self._banks.values())], 1)
        found = [Inferences() for _ in texts]
        for relation, scores in zip(RELATIONS, parts, strict=False):  # The last bank, of emotions, only helps training.
            bank = self._banks[relation]
            for inferences, picks in zip(
                found, scores.topk(min(PER_RELATION, len(bank))).indices.tolist(), strict=True
            ):
                inferences[relation] = [bank[pick] for pick in picks]
        return found


def as_read(message: str) -> str:
    """A long message loses its middle."""
    words = message.lower().replace("\u2019", "'").split()
    return " ".join(words if len(words) <= _MOST_WORDS else words[: _MOST_WORDS // 2] + words[-_MOST_WORDS // 2 :])
