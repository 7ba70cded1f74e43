"""Typed options, declared once for the command line, `parlai_cem.load` and model files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from parlai_cem.commonsense.loading import BUILT_IN, COMET_HELP
from parlai_cem.data.errors import InputError
from parlai_cem.nn.search import METHODS

# A model file keeps these: "fixed" for good, "lasting" until the user gives another value, "decoding" if one was given.
Saved = Literal["fixed", "lasting", "decoding"]
FACE_WEIGHT = 1.5  # the CEM paper's


def option(default: Any, help: str | None = None, saved: Saved | None = None, choices: Sequence[str] = ()) -> Any:
    """A field of an options class. One without `help` is an option that ParlAI declares."""
    return field(default=default, metadata={"help": help, "saved": saved, "choices": choices})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class OptionGroup:
    @classmethod
    def names(cls, *saved: Saved) -> list[str]:
        """All options, or those that a model file keeps in these ways."""
        return [f.name for f in fields(cls) if not saved or f.metadata["saved"] in saved]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        chosen = {name: values[name] for name in cls.names() if values.get(name) is not None}
        return cls(**{name: str(value) if isinstance(value, Path) else value for name, value in chosen.items()})

    def __post_init__(self) -> None:
        for f in fields(self):
            value, kind, choices = getattr(self, f.name), type(f.default), f.metadata["choices"]
            if f.default is not None and not isinstance(value, (int, float) if kind is float else kind):
                raise InputError(f"{flag(f.name)} takes a value such as {f.default!r}, not {value!r}.")
            if choices and value not in choices:
                raise InputError(f"{flag(f.name)} is one of {', '.join(choices)}, not {value!r}.")


@dataclass(frozen=True)
class Options(OptionGroup):
    """What every model takes."""

    CHAT_DEFAULTS: ClassVar[dict[str, Any]] = {}
    TRAINING_DEFAULTS: ClassVar[dict[str, Any]] = {}

    comet: str = option("mini", COMET_HELP, "lasting")
    text_truncate: int = option(256, saved="lasting")
    history_size: int = option(-1, saved="lasting")
    label_truncate: int | None = option(None)
    datapath: str | None = option(None)
    no_cuda: bool = option(False)
    gpu: int = option(-1)
    seed: int | None = option(None)
    precision: str = option(
        "auto",
        "auto trains in bfloat16 where the hardware has it, and scores in float32.",
        choices=("auto", "float32", "bfloat16"),
    )

    engine_url: str | None = option(
        None, "An OpenAI-compatible endpoint that writes the replies, such as http://host/v1."
    )
    engine_model: str | None = option(None, "The endpoint's model. Unset, it is the first that the endpoint lists.")
    engine_timeout: float = option(60.0, "Seconds to wait for the endpoint.")

    likelihood_weight: float = option(1.0, "Weight of the likelihood loss.", "lasting")
    emotion_weight: float = option(1.0, "Weight of the emotion loss.", "lasting")
    face_weight: float | None = option(
        None, "Weight of the FACE loss. Unset, it is 1.5 for CEM and 0 for Coral.", "lasting"
    )
    face_counts: str = option(
        "predictions",
        "Which tokens FACE counts: the model's own predictions, or the training replies'.",
        "lasting",
        ("predictions", "corpus"),
    )
    face_scale: str = option(
        "linear",
        "How a token's FACE weight falls with its count. log also favours rare words over fairly common ones.",
        "lasting",
        ("linear", "log"),
    )

    inference: str = option("greedy", "Decoding method.", "decoding", METHODS)
    max_reply_length: int = option(64, "Most tokens in a generated reply.", "decoding")
    avoid_repeats: bool = option(False, "Never repeat an earlier reply, or stutter.", "decoding")
    beam_size: int = option(1, saved="decoding")
    beam_min_length: int = option(1, saved="decoding")
    beam_length_penalty: float = option(0.65, saved="decoding")
    beam_block_ngram: int = option(-1, saved="decoding")
    beam_context_block_ngram: int = option(-1, saved="decoding")
    beam_block_list_filename: str | None = option(None)
    temperature: float = option(1.0, saved="decoding")
    topk: int = option(10, saved="decoding")
    topp: float = option(0.9, saved="decoding")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("beam_size", "topk", "topp", "temperature", "max_reply_length", "text_truncate", "engine_timeout"):
            if getattr(self, name) <= 0:
                raise InputError(f"{flag(name)} must be above 0.")
        if self.beam_size > 1 and self.inference != "beam":
            raise InputError("--beam-size above 1 needs --inference beam.")

    @property
    def turns_read(self) -> int:
        """How many of a conversation's latest utterances the model reads, or 0 for all."""
        return max(0, self.history_size)

    @classmethod
    def settle(cls, values: Mapping[str, Any], given: Mapping[str, Any], header: Mapping[str, Any]) -> dict[str, Any]:
        """`values` under a model's saved options. Those `given` by the user may change all but the fixed ones."""
        # A file from 0.2.0 has its losses and dropout only among its run's options.
        of_run = header.get("run", {}).get("options", {})
        saved = {name: of_run[name] for name in cls.names("lasting") if name in of_run} | header.get("options", {})
        settled = dict(values)
        for name, value in saved.items():
            if name in cls.names("fixed") and given.get(name, value) != value:
                raise InputError(f"This model has {flag(name)} {value}, which can't be changed.")
            settled[name] = given.get(name, value)
        for name in ("comet", "base_model"):
            if settled.get(name) and settled[name] not in BUILT_IN and Path(settled[name]).exists():
                settled[name] = str(Path(settled[name]).resolve())  # The model must open from any directory.
        if given.get("truncate", -1) > 0:
            settled["text_truncate"] = given["truncate"]
        return settled
