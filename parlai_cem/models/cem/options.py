"""CEM's options. The defaults are the paper's model."""

from dataclasses import dataclass
from typing import NamedTuple

from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import AFFECTIVE_RELATION, COGNITIVE_RELATIONS
from parlai_cem.models.cem.model import Config
from parlai_cem.models.options import FACE_WEIGHT, Options, flag, option
from parlai_cem.nn.sentence_encoder import WIDTH
from parlai_cem.nn.transformer import Shape


class Variant(NamedTuple):
    affect: bool
    cognition: bool
    emotion: bool
    face: bool


VARIANTS = {
    "cem": Variant(affect=True, cognition=True, emotion=True, face=True),
    "no-affect": Variant(affect=False, cognition=True, emotion=True, face=True),
    "no-cognition": Variant(affect=True, cognition=False, emotion=True, face=True),
    "no-face": Variant(affect=True, cognition=True, emotion=True, face=False),
    "multi-trs": Variant(affect=False, cognition=False, emotion=True, face=False),
    "transformer": Variant(affect=False, cognition=False, emotion=False, face=False),
}
_SIZES = ("embedding_size", "n_heads", "attention_size", "ffn_size", "n_encoder_layers", "n_decoder_layers")
_PARLAI_VECTORS = [f"{name}{fixed}" for name in ("glove", "fasttext", "fasttext_cc") for fixed in ("", "-fixed")]


@dataclass(frozen=True)
class CemOptions(Options):
    CHAT_DEFAULTS = {"beam_block_ngram": 3, "beam_min_length": 4, "avoid_repeats": True}
    TRAINING_DEFAULTS = {
        "batchsize": 32,
        "eval_batchsize": 64,
        "learningrate": 2.5e-3,
        "validation_every_n_epochs": 1,
        "weight_decay": 0.05,
        "dict_include_valid": True,
        "dict_include_test": True,
    }

    variant: str = option("cem", "The full model, an ablation or a baseline.", "fixed", list(VARIANTS))
    cognitive_relations: str = option(",".join(COGNITIVE_RELATIONS), "Each gets a refined context.", "fixed")
    affective_relations: str = option(AFFECTIVE_RELATION, "Their words are averaged.", "fixed")
    embedding_size: int = option(300, "Width of embeddings and hidden states.", "fixed")
    n_heads: int = option(2, "Attention heads.", "fixed")
    attention_size: int = option(40, "Attention depth, over all heads.", "fixed")
    ffn: str = option("conv", "Kind of feed-forward block.", "fixed", ("conv", "linear"))
    ffn_size: int = option(50, "Filters or hidden units in a feed-forward block.", "fixed")
    n_encoder_layers: int = option(1, "Layers in the context encoder.", "fixed")
    n_decoder_layers: int = option(1, "Layers in the decoder.", "fixed")
    tie_embeddings: bool = option(False, "Use the embeddings as the output layer.", "fixed")
    copy_words: bool = option(False, "Let the decoder favour words of the context.", "fixed")
    pretrained_context: bool = option(False, "Add the sentence encoder's states to the context.", "fixed")
    emotion_probes: bool = option(False, "Let two small classifiers also vote on the emotion.", "fixed")
    dropout: float = option(0.0, "Dropout on inputs and residual branches.", "lasting")
    embedding_type: str = option(
        "minilm", "Where word embeddings start from.", None, ("minilm", "random", *_PARLAI_VECTORS)
    )
    embedding_file: str | None = option(None, "Start embeddings from this text file of vectors, in GloVe's format.")
    encoder_lr_scale: float = option(
        0.2,
        "Learning rate of embeddings and encoders, as a share of the decoder's. At 1, emotions come slowly.",
        "lasting",
    )
    max_reply_length: int = option(30, "Most words in a generated reply.", "decoding")
    dict_minfreq: int = option(0)
    dict_maxtokens: int = option(-1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _SIZES:
            if getattr(self, name) < 1:
                raise InputError(f"{flag(name)} must be at least 1.")
        if self.attention_size % self.n_heads:
            raise InputError("--attention-size must be a multiple of --n-heads.")
        if not 0 <= self.dropout < 0.99:
            raise InputError("--dropout must be at least 0 and below 0.99.")
        if not all(self.cognitive + self.affective):
            raise InputError("Relations are names with commas between them. To drop a kind, use --variant.")

    @property
    def cognitive(self) -> list[str]:
        return [name.strip() for name in self.cognitive_relations.split(",")]

    @property
    def affective(self) -> list[str]:
        return [name.strip() for name in self.affective_relations.split(",")]

    @property
    def relations(self) -> tuple[str, ...]:
        variant = VARIANTS[self.variant]
        return (*self.cognitive, *self.affective) if variant.affect or variant.cognition else ()

    @property
    def predicts_emotion(self) -> bool:
        return VARIANTS[self.variant].emotion

    @property
    def face(self) -> float:
        return FACE_WEIGHT * VARIANTS[self.variant].face if self.face_weight is None else self.face_weight

    def model_config(self, vocabulary_size: int, emotions: int) -> Config:
        if self.emotion_probes and not (self.pretrained_context and emotions):
            raise InputError(
                "--emotion-probes needs --pretrained-context true, emotion labels, and a variant that uses them."
            )
        sizes = (self.embedding_size, self.n_heads, self.attention_size, self.ffn_size)
        return Config(
            vocabulary_size,
            emotions,
            Shape(*sizes, convolutional=self.ffn == "conv", dropout=self.dropout),
            encoder_layers=self.n_encoder_layers,
            decoder_layers=self.n_decoder_layers,
            affect=VARIANTS[self.variant].affect,
            cognition=VARIANTS[self.variant].cognition,
            cognitive_relations=len(self.cognitive),
            tie_embeddings=self.tie_embeddings,
            copy_words=self.copy_words,
            feature_size=WIDTH if self.pretrained_context else 0,
            emotion_probes=self.emotion_probes,
        )
