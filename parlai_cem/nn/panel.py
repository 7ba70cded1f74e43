"""Small networks that judge a message in its conversation, from a frozen encoder's states and the words themselves."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_cem.nn.packing import Packing
from parlai_cem.nn.sentence_encoder import LARGE, sentence_encoder
from parlai_cem.storage import model_file

EARLIER_MESSAGES = 3
# The last layer says what a text is about. Who did what, when, and "not" are clearer in the middle.
_MIDDLE_LAYER = 7
_STATE_WIDTH, _WIDTH, _TERM_WIDTH, _BUCKETS = 768, 160, 16, 2**14


class Encoded(NamedTuple):
    states: Tensor  # [word pieces, 2 * _STATE_WIDTH]
    gist: Tensor  # [_STATE_WIDTH]
    terms: Tensor  # hashed words and pairs of words


def encode(texts: Sequence[str]) -> list[Encoded]:
    found = []
    for text, states in zip(
        texts, sentence_encoder(torch.device("cpu"), LARGE).piece_states(texts, _MIDDLE_LAYER), strict=True
    ):
        words = ["<", *re.findall(r"[a-z]+|\d+|\?", text.replace("'", "")), ">"]
        terms = [crc32(term.encode()) % _BUCKETS for term in (*words, *map(" ".join, pairwise(words)))]
        states = F.layer_norm(states.unflatten(1, (2, -1)), [_STATE_WIDTH])
        found.append(Encoded(states.flatten(1), F.normalize(states[:, 1].mean(0), dim=0), torch.tensor(terms)))
    return found


class Judge(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.pieces = nn.Linear(2 * _STATE_WIDTH, _WIDTH)
        self.neighbours = nn.Linear(3 * _WIDTH, _WIDTH)
        self.terms = nn.EmbeddingBag(_BUCKETS, _TERM_WIDTH, mode="sum")
        nn.init.zeros_(self.terms.weight)
        self.gist, self.earlier = nn.Linear(_STATE_WIDTH, _WIDTH), nn.Linear(_STATE_WIDTH, _WIDTH // 2)
        self.dropout = nn.Dropout(0.3)
        self.hidden = nn.Linear(3 * _WIDTH + _WIDTH // 2 + _TERM_WIDTH, 2 * _WIDTH)
        self.output = nn.Linear(2 * _WIDTH, outputs)

    def forward(self, messages: Sequence[Encoded], earlier: Tensor) -> Tensor:
        """`earlier` holds `summary` of what came before each message."""
        packing = Packing([len(message.states) for message in messages], earlier.device)
        x = self.dropout(F.gelu(self.pieces(packing.fill(torch.cat([m.states for m in messages])).float())))
        x = x + F.gelu(self.neighbours(torch.cat([packing.shift(x, offset) for offset in (-1, 0, 1)], 1)))
        strongest = packing.pad(x).masked_fill(~packing.mask[..., None], -1).amax(1)
        counts = torch.tensor([len(message.terms) for message in messages])
        terms = self.terms(torch.cat([m.terms for m in messages]), counts.cumsum(0) - counts) / counts[:, None] ** 0.5
        gist, scale = torch.stack([message.gist for message in messages]), _STATE_WIDTH**0.5
        parts = [
            strongest,
            packing.mean(x),
            self.gist(scale * gist).relu(),
            self.earlier(scale * earlier).relu(),
            terms,
        ]
        return self.output(self.dropout(F.gelu(self.hidden(self.dropout(torch.cat(parts, 1))))))


class GistJudge(nn.Module):
    """Reads only what a message is about. It misses fine points, and is never alarmed by a turn of phrase."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.gist, self.earlier = nn.Linear(_STATE_WIDTH, 3 * _WIDTH), nn.Linear(_STATE_WIDTH, 3 * _WIDTH)
        self.dropout, self.output = nn.Dropout(0.4), nn.Linear(3 * _WIDTH, outputs)

    def forward(self, messages: Sequence[Encoded], earlier: Tensor) -> Tensor:
        gist = self.dropout(torch.stack([message.gist for message in messages]))
        return self.output(self.dropout(F.gelu(self.gist(12 * gist) + self.earlier(4 * self.dropout(earlier)))))


class Panel(nn.Module):
    """Judges that were trained apart err on different messages. The first is a `GistJudge`."""

    def __init__(self, size: int, outputs: int) -> None:
        super().__init__()
        self.judges = nn.ModuleList([GistJudge(outputs), *(Judge(outputs) for _ in range(size - 1))])

    @classmethod
    def load(cls, path: Path) -> "Panel":
        weights = {name: x.float() for name, x in model_file.read_tensors(path).items()}
        with torch.random.fork_rng([]):  # A seeded training run is counting on the random numbers.
            panel = cls(len({name.split(".")[1] for name in weights}), len(weights["judges.0.output.bias"]))
        panel.load_state_dict(weights, assign=True)
        return panel.eval()

    @torch.no_grad()
    def forward(self, messages: Sequence[Encoded], earlier: Tensor) -> tuple[Tensor, Tensor]:
        """The first judge's scores, and the mean of the others'."""
        scores = torch.stack([judge(messages, earlier) for judge in self.judges])
        return scores[0], scores[1:].mean(0)


def summary(gists: Sequence[Tensor]) -> Tensor:
    """Of the speaker's earlier messages, oldest first. The newest counts most."""
    recent = reversed(gists[-EARLIER_MESSAGES:])
    return F.normalize(sum((0.6**age * gist for age, gist in enumerate(recent)), torch.zeros(_STATE_WIDTH)), dim=0)
