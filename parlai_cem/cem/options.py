"""CEM's command-line options. The defaults are the paper's model."""

from typing import NamedTuple

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_cem.agent.options import flag
from parlai_cem.cem.model import Config
from parlai_cem.errors import InputError
from parlai_cem.nn.transformer import Shape
from parlai_cem.sentence_encoder import WIDTH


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
MODEL_OPTIONS = (*_SIZES, "variant", "ffn", "tie_embeddings", "copy_words", "pretrained_context", "emotion_probes")
TRAINING_DEFAULTS = {
    "batchsize": 32,
    "eval_batchsize": 64,
    "learningrate": 2.5e-3,
    "validation_every_n_epochs": 1,
    "weight_decay": 0.05,
    "dict_include_valid": True,
    "dict_include_test": True,
}
_PARLAI_VECTORS = [f"{name}{fixed}" for name in ("glove", "fasttext", "fasttext_cc") for fixed in ("", "-fixed")]


def add_options(parser: ParlaiParser) -> None:
    add = parser.add_argument_group("CEM").add_argument
    add("--variant", choices=list(VARIANTS), default="cem", help="The full model, an ablation or a baseline.")
    add("--embedding-size", type=int, default=300, help="Width of embeddings and hidden states.")
    add("--n-heads", type=int, default=2, help="Attention heads.")
    add("--attention-size", type=int, default=40, help="Attention depth, over all heads.")
    add("--ffn", choices=["conv", "linear"], default="conv", help="Kind of feed-forward block.")
    add("--ffn-size", type=int, default=50, help="Filters or hidden units in a feed-forward block.")
    add("--n-encoder-layers", type=int, default=1, help="Layers in the context encoder.")
    add("--n-decoder-layers", type=int, default=1, help="Layers in the decoder.")
    add("--dropout", type=float, default=0.0, help="Dropout on inputs and residual branches.")
    add("--tie-embeddings", type="bool", default=False, help="Use the embeddings as the output layer.")
    add("--copy-words", type="bool", default=False, help="Let the decoder favour words of the context.")
    add("--pretrained-context", type="bool", default=False, help="Add the sentence encoder's states to the context.")
    add("--emotion-probes", type="bool", default=False, help="Let two small classifiers also vote on the emotion.")
    add(
        "-emb",
        "--embedding-type",
        choices=["minilm", "random", *_PARLAI_VECTORS],
        default="minilm",
        help="Where word embeddings start from.",
    )
    add(
        "--encoder-lr-scale",
        type=float,
        default=0.2,
        help="Learning rate of embeddings and encoders, as a share of the decoder's. At 1, emotions come slowly.",
    )
    add("--embedding-file", help="Start embeddings from this text file of vectors, in GloVe's format.")
    parser.set_defaults(dict_lower=True, text_truncate=256, max_reply_length=30)


def model_config(opt: Opt, vocabulary_size: int, emotions: int) -> Config:
    for name in _SIZES:
        if opt[name] < 1:
            raise InputError(f"{flag(name)} must be at least 1.")
    if opt["attention_size"] % opt["n_heads"]:
        raise InputError("--attention-size must be a multiple of --n-heads.")
    if not 0 <= opt["dropout"] < 0.99:
        raise InputError("--dropout must be at least 0 and below 0.99.")
    if opt["emotion_probes"] and not (opt["pretrained_context"] and emotions):
        raise InputError(
            "--emotion-probes needs --pretrained-context true, emotion labels, and a variant that uses them."
        )
    variant = VARIANTS[opt["variant"]]
    return Config(
        vocabulary_size,
        emotions,
        Shape(
            opt["embedding_size"],
            opt["n_heads"],
            opt["attention_size"],
            opt["ffn_size"],
            opt["ffn"] == "conv",
            opt["dropout"],
        ),
        encoder_layers=opt["n_encoder_layers"],
        decoder_layers=opt["n_decoder_layers"],
        affect=variant.affect,
        cognition=variant.cognition,
        tie_embeddings=opt["tie_embeddings"],
        copy_words=opt["copy_words"],
        feature_size=WIDTH if opt["pretrained_context"] else 0,
        emotion_probes=opt["emotion_probes"],
    )
