"""CEM's five stages, equations 1 to 16. Tensors are packed: [rows, width], with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from parlai_cem.models.cem.probes import StateProbe, WordProbe
from parlai_cem.nn.hardware import Linear, linear
from parlai_cem.nn.losses import Prediction
from parlai_cem.nn.packing import Packing
from parlai_cem.nn.transformer import Cache, Decoder, Shape, Stack

# ParlAI's special tokens. START also serves as the paper's [CLS].
NULL, START, END, UNKNOWN = range(4)
CLS_STATE, SPEAKER_STATE, LISTENER_STATE = range(3)
_COPY_SIZE = 64
_VOTE_WEIGHTS = (0.25, 0.5, 0.5)  # CEM's own head, the state probe and the word probe


@dataclass(frozen=True)
class Config:
    vocabulary_size: int
    emotions: int
    shape: Shape
    encoder_layers: int = 1
    decoder_layers: int = 1
    affect: bool = True
    cognition: bool = True
    cognitive_relations: int = 4
    # Beyond the paper:
    tie_embeddings: bool = False
    copy_words: bool = False
    feature_size: int = 0
    emotion_probes: bool = False


class Example(NamedTuple):
    context: list[int]  # starts with [CLS]
    states: list[int]  # who said each token
    cognitive: list[list[int]]  # a sequence for each cognitive relation, without [CLS]
    affective: list[int]
    features: Tensor | None = None  # [context tokens, feature_size], from a pretrained encoder


class Encoded(NamedTuple):
    memory: Tensor
    tokens: Tensor
    packing: Packing
    emotion_logits: Tensor | None
    emotion_votes: Tensor | None


class CemModel(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        shape, width = config.shape, config.shape.width
        self.embedding = nn.Embedding(config.vocabulary_size, width)
        self.state_embedding = nn.Embedding(3, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        nn.init.normal_(self.state_embedding.weight, std=0.5 * width**-0.5)
        if config.feature_size:
            self.features = Linear(config.feature_size, width)
        self.context_encoder = Stack(shape, width, config.encoder_layers)
        if config.affect:
            self.affective_encoder = Stack(shape, width, 1)
            self.affect_refiner = Stack(shape, 2 * width, 1)
        if config.cognition:
            self.cognitive_encoder = Stack(shape, width, 1)
            self.cognition_refiner = Stack(shape, 2 * width, 1)
            relations = config.cognitive_relations + config.affect
            hidden = max(1, relations - 2) * width
            self.select: nn.Module = nn.Sequential(
                Linear(relations * width, hidden, bias=False), nn.ReLU(), Linear(hidden, width, bias=False)
            )
        elif config.affect:
            self.select = Linear(width, width, bias=False)
        if config.emotions:
            self.emotion_head = Linear(width, config.emotions, bias=False)
        if config.emotion_probes:
            self.state_probe = StateProbe(config.feature_size, config.emotions)
            self.word_probe = WordProbe(config.emotions)
            self.emotion_embedding = nn.Parameter(torch.randn(config.emotions, width) * 0.5)
        self.decoder = Decoder(shape, width, config.decoder_layers)
        if not config.tie_embeddings:
            self.output_weight = nn.Parameter(self.embedding.weight.detach().clone())
        self.output_bias = nn.Parameter(torch.zeros(config.vocabulary_size))
        if config.copy_words:
            self.copy_query = Linear(width, _COPY_SIZE)
            self.copy_key = Linear(2 * width, _COPY_SIZE)

    def forward(self, examples: Sequence[Example], replies: Sequence[list[int]]) -> Prediction:
        return self.decode(self.encode(examples), replies)

    def decode(self, encoded: Encoded, replies: Sequence[list[int]]) -> Prediction:
        packing, inputs = Packing.of([[START, *reply] for reply in replies], self.output_bias.device)
        hidden = self.decoder(self.embed(inputs), packing, self.decoder.read(encoded.memory, encoded.packing))
        logits = self.logits(hidden)  # equation 16
        if self.config.copy_words:
            words, keys = self.copy_sources(encoded)
            bonus = packing.pack(packing.pad(self.copy_query(hidden)) @ keys)
            logits = logits.scatter_add_(1, words[packing.sequence], bonus)
        targets = packing.tokens([[*reply, END] for reply in replies])
        real = slice(packing.size)
        return Prediction(logits, targets[real], packing.sequence[real], encoded.emotion_logits, encoded.emotion_votes)

    def encode(self, examples: Sequence[Example]) -> Encoded:
        device = self.output_bias.device
        packing, tokens = Packing.of([example.context for example in examples], device)
        states = packing.tokens([example.states for example in examples])
        embedded = self.embed(tokens) + self.state_embedding(states) * self.config.shape.width**0.5
        votes = []
        if self.config.feature_size:
            features = packing.fill(torch.cat([e.features for e in examples if e.features is not None]).float())
            embedded = embedded + self.features(features)
        if self.config.emotion_probes:
            spoken = states == SPEAKER_STATE
            votes = [self.state_probe(features, packing, spoken), self.word_probe(tokens, packing, spoken)]
            # The reply follows the state probe's guess. The word probe knows its training turns by heart.
            embedded = embedded + (votes[0].detach().softmax(-1) @ self.emotion_embedding)[packing.sequence]
        context = summary = self.context_encoder(embedded, packing)  # equation 1

        refined = []
        if self.config.affect:
            # An average needs a token, so NULL stands for an empty sequence.
            reactions, words = Packing.of([example.affective or [NULL] for example in examples], device)
            reaction = reactions.mean(self.affective_encoder(self.embed(words), reactions).float())  # equations 2, 4
            summary = self._refine(self.affect_refiner, context, packing, reaction)  # equations 6, 8
            refined.append(summary)
        if self.config.cognition:
            inferences, words = Packing.of([[START, *s] for example in examples for s in example.cognitive], device)
            firsts = self.cognitive_encoder(self.embed(words), inferences)[inferences.starts]  # equations 3, 5
            by_relation = firsts.unflatten(0, (len(examples), -1)).transpose(0, 1)  # [relations, examples, width]
            refined += self._refine(self.cognition_refiner, context, packing, by_relation).unbind()  # equations 7, 9

        memory = context
        if refined:
            joined = torch.cat(refined, -1)  # equations 13, 14
            memory = self.select(nn.functional.silu(joined))  # equation 15: silu(x) is sigmoid(x) * x
        if not self.config.emotions:
            return Encoded(memory, tokens, packing, None, None)
        emotion_logits = self.emotion_head(summary[packing.starts])  # equations 10, 11
        if not votes:
            return Encoded(memory, tokens, packing, emotion_logits, None)
        ballots = torch.stack([vote.float() for vote in (emotion_logits, *votes)], -1)
        return Encoded(memory, tokens, packing, (ballots * ballots.new_tensor(_VOTE_WEIGHTS)).sum(-1), ballots)

    def emotion_rows(self) -> list[Tensor]:
        """The weights that have a row for each emotion."""
        rows: list[Tensor] = [self.emotion_head.weight] if self.config.emotions else []
        if self.config.emotion_probes:
            rows += [
                *self.state_probe.emotion_head.parameters(),
                self.word_probe.emotion_weights,
                self.emotion_embedding,
            ]
        return rows

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens) * self.config.shape.width**0.5

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(
            hidden, self.embedding.weight if self.config.tie_embeddings else self.output_weight, self.output_bias
        )

    def copy_sources(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """Each context's words, and keys by which the decoder raises or lowers their logits."""
        packing = encoded.packing
        keys = self.copy_key(torch.cat([encoded.memory, self.embed(encoded.tokens)], -1)) * _COPY_SIZE**-0.5
        return packing.pad(encoded.tokens[:, None])[..., 0], (packing.pad(keys) * packing.mask[..., None]).mT

    @staticmethod
    def _refine(refiner: Stack, context: Tensor, packing: Packing, relation: Tensor) -> Tensor:
        """The map of [context ; relation] splits in two, so the context's half is computed once for all relations."""
        context_map, relation_map = refiner.project.weight.chunk(2, 1)
        from_relation = linear(refiner.dropout(relation), relation_map).index_select(-2, packing.sequence)
        return refiner.after_projection(linear(context, context_map) + from_relation, packing)


class CemDecoding:
    """Writes replies a token at a time, with a cache."""

    def __init__(self, model: CemModel, encoded: Encoded) -> None:
        self.model = model
        self.cache: Cache = model.decoder.read(encoded.memory, encoded.packing)
        self.copy = model.copy_sources(encoded) if model.config.copy_words else None
        self.example = torch.arange(len(encoded.packing.lengths), device=encoded.memory.device)
        self._step(torch.full_like(self.example, START))

    def advance(self, rows: Tensor, tokens: Tensor) -> None:
        self.cache.select(rows)
        self.example = self.example[rows.flatten()]
        self._step(tokens.flatten())

    def _step(self, tokens: Tensor) -> None:
        hidden = self.model.decoder.step(self.model.embed(tokens), self.cache)
        self.logits = self.model.logits(hidden)
        if self.copy is not None:
            words, keys = (x[self.example] for x in self.copy)
            self.logits.scatter_add_(1, words, (self.model.copy_query(hidden)[:, None] @ keys)[:, 0])
