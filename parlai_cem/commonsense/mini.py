"""`--comet mini`: a small decoder that writes all five relations from one pass of the sentence encoder."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from parlai_cem.commonsense.atomic import content_words, word_f1
from parlai_cem.commonsense.source import PER_RELATION
from parlai_cem.data.files import digest
from parlai_cem.data.turns import RELATIONS, Inferences
from parlai_cem.nn.hardware import Linear, linear
from parlai_cem.nn.packing import Packing
from parlai_cem.nn.search import Hypothesis, Search
from parlai_cem.nn.sentence_encoder import SMALL, WIDTH, sentence_encoder
from parlai_cem.nn.transformer import Cache, Decoder, Dropout, Shape
from parlai_cem.storage import model_file

KIND = "comet"
# The vocabulary starts with these. Each relation's token starts its own inferences.
SPECIAL_WORDS = (*RELATIONS, "<end>")
END = len(RELATIONS)
MAX_WORDS = 8
SHAPE = Shape(width=256, heads=4, attention_size=256, ffn_size=768, convolutional=False, dropout=0.15)
LAYERS = 2


@dataclass(frozen=True)
class Settings:
    beams: int = 6
    candidates: int = 10
    length_penalty: float = 0.6
    overlap_penalty: float = 2.0
    # Inferences are shown to people in distress, and a small model's wrong guess of this kind would hurt.
    unspoken: str = "kill kills killed killing die dies died suicide murder jail prison arrested evil"


class MiniComet(nn.Module):
    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, SHAPE.width)
        self.pieces = Linear(WIDTH, SHAPE.width)
        self.gist = nn.Sequential(nn.LayerNorm(WIDTH), Dropout(SHAPE.dropout), Linear(WIDTH, SHAPE.width))
        self.dropout = Dropout(SHAPE.dropout)
        self.decoder = Decoder(SHAPE, SHAPE.width, LAYERS)
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))

    def read(self, states: Sequence[Tensor], repeats: int = 1) -> tuple[Cache, Tensor]:
        """The encoder's piece states as a memory to attend to, and as one vector for each text."""
        packing = Packing([len(x) for x in states], self.bias.device)
        packed = packing.fill(torch.cat(list(states))).float()
        cache = self.decoder.read(self.pieces(self.dropout(packed)), packing, repeats)
        return cache, self.gist(packing.mean(packed)).repeat_interleave(repeats, 0)

    def embed(self, tokens: Tensor, gist: Tensor) -> Tensor:
        return self.embedding(tokens) * SHAPE.width**0.5 + gist

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.embedding.weight, self.bias)


class _MiniDecoding:
    def __init__(self, model: MiniComet, states: Sequence[Tensor]) -> None:
        self.model = model
        self.cache, self.gist = model.read(states, len(RELATIONS))
        self._step(torch.arange(len(RELATIONS), device=self.gist.device).repeat(len(states)))

    def advance(self, rows: Tensor, tokens: Tensor) -> None:
        self.cache.select(rows)
        self.gist = self.gist[rows.flatten()]
        self._step(tokens.flatten())

    def _step(self, tokens: Tensor) -> None:
        self.logits = self.model.logits(self.model.decoder.step(self.model.embed(tokens, self.gist), self.cache))


class MiniSource:
    batch_size = 32

    def __init__(self, model: MiniComet, words: Sequence[str], weights_digest: str = "") -> None:
        self.model, self.words, self.settings = model, words, Settings()
        unspoken = self.settings.unspoken.split()
        self.banned = [token for token, word in enumerate(words) if token < END or word in unspoken]
        self.fingerprint = hashlib.sha256(f"{weights_digest} {SMALL[1]} {self.settings}".encode()).hexdigest()[:16]

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "MiniSource":
        words = model_file.read_header(path, KIND)["words"]
        # Building the model draws random numbers, which a seeded training run is counting on.
        with torch.random.fork_rng([]):
            model = MiniComet(len(words))
        model.load_state_dict(model_file.read_tensors(path))
        return cls(model.to(device).eval(), words, digest(path))

    def save(self, path: Path) -> None:
        model_file.save(path, KIND, {"words": self.words}, model_file.halved(self.model.state_dict()))

    @torch.no_grad()
    def infer(self, texts: Sequence[str]) -> list[Inferences]:
        search = Search(
            END,
            MAX_WORDS,
            beam_size=self.settings.beams,
            length_penalty=self.settings.length_penalty,
            banned=self.banned,
        )
        decoding = _MiniDecoding(self.model, sentence_encoder(self.model.bias.device).piece_states(texts))
        found = iter(search.beams(decoding, [()] * len(decoding.logits), self.settings.candidates))
        return [{relation: self._most_varied(next(found)) for relation in RELATIONS} for _ in texts]

    def _most_varied(self, hypotheses: list[Hypothesis]) -> list[str]:
        """Beams differ by a word or two, so each pick marks down those that repeat its content."""
        scores = {" ".join(self.words[token] for token in tokens): score for tokens, score in hypotheses}
        content = {text: content_words(text) for text in scores}
        overlap = {text: float(not content[text] or _stutters(text)) * 2 for text in scores}
        chosen: list[str] = []
        while scores and len(chosen) < PER_RELATION:
            pick = max(scores, key=lambda text: scores[text] - self.settings.overlap_penalty * overlap[text])
            chosen.append(pick)
            del scores[pick]
            for text in scores:
                overlap[text] = max(overlap[text], word_f1(content[text], content[pick]))
        return chosen


def _stutters(text: str) -> bool:
    words = [word for word in text.split() if word not in ("to", "the", "a")]
    return len(set(words)) < len(words)
