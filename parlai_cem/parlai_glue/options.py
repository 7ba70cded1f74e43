"""Our typed options on ParlAI's command line."""

from dataclasses import fields
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_cem.data.errors import InputError
from parlai_cem.models.options import OptionGroup, flag

TRAINING_DEFAULTS = {
    "optimizer": "adamw",
    "betas": (0.9, 0.98),
    "gradient_clip": 1.0,
    "lr_scheduler": "linear",
    "warmup_updates": 100,
    "validation_metric": "ppl_reply",
    "validation_patience": 2,
    "save_every_n_secs": 120,
    "log_every_n_steps": 100,
    "seed": 42,
}
# ParlAI options that these agents would otherwise ignore in silence.
_UNSUPPORTED = {
    "dynamic_batching": "batches are already packed without padding",
    "num_workers": "reading the data takes a negligible share of a step",
    "person_tokens": "the models mark the two sides themselves",
    "split_lines": "a message is one turn",
    "history_reversed": "the models read a conversation in order",
    "special_tok_lst": "all typed text stays ordinary text",
    "model_parallel": "use multiprocessing_train",
    "compute_tokenized_bleu": "the teachers report avg_bleu",
}
_SHORT_FLAGS = {"embedding_type": ["-emb"]}
_TYPES: dict[Any, Any] = {bool: "bool", int: int, float: float, float | None: float}


def add_options(parser: ParlaiParser, group: type[OptionGroup]) -> None:
    add = parser.add_argument_group(group.__name__).add_argument
    for field in fields(group):
        if field.metadata["help"]:
            flags, kind = [*_SHORT_FLAGS.get(field.name, ()), flag(field.name)], _TYPES.get(field.type, str)
            add(*flags, type=kind, help=field.metadata["help"], choices=field.metadata["choices"] or None)
    parser.set_defaults(**{field.name: field.default for field in fields(group) if field.default is not None})


def defaults_of(agent_class: Any, opt: Opt) -> dict[str, Any]:
    parser = ParlaiParser(add_model_args=True)
    deciding = ("interactive_mode", "base_model", "model_file", "init_model", "datapath")
    agent_class.add_cmdline_args(parser, Opt({name: opt[name] for name in deciding if name in opt}))
    return vars(parser.parse_known_args([])[0])


def refuse_unsupported(opt: Opt) -> None:
    for name, reason in _UNSUPPORTED.items():
        if opt.get(name):
            raise InputError(f"{flag(name)} is not supported: {reason}.")
    if opt.get("ddp_backend", "ddp") != "ddp":
        raise InputError("Only --ddp-backend ddp is supported.")
