"""The options that both agents have, and the checks on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_cem.commonsense.source import COMET_HELP
from parlai_cem.errors import InputError
from parlai_cem.nn.search import METHODS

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
DECODING_OPTIONS = (
    "inference",
    "beam_size",
    "beam_min_length",
    "beam_length_penalty",
    "beam_block_ngram",
    "beam_context_block_ngram",
    "temperature",
    "topk",
    "topp",
    "max_reply_length",
    "avoid_repeats",
)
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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_shared_options(parser: ParlaiParser, partial_opt: Opt) -> None:
    add = parser.add_argument_group("Listener").add_argument
    add("--comet", default="mini", help=COMET_HELP)
    add("--likelihood-weight", type=float, default=1.0, help="Weight of the likelihood loss.")
    add("--emotion-weight", type=float, default=1.0, help="Weight of the emotion loss.")
    add("--face-weight", type=float, help="Weight of the FACE loss. Unset, it is 1.5 for CEM and 0 for Coral.")
    add(
        "--face-counts",
        choices=["predictions", "corpus"],
        default="predictions",
        help="Which tokens FACE counts: the model's own predictions, or the training replies'.",
    )
    add(
        "--face-scale",
        choices=["linear", "log"],
        default="linear",
        help="How a token's FACE weight falls with its count. log also favours rare words over fairly common ones.",
    )
    add(
        "--precision",
        choices=["auto", "float32", "bfloat16"],
        default="auto",
        help="auto trains in bfloat16 where the hardware has it, and scores in float32.",
    )
    add("--inference", choices=METHODS, default="greedy", help="Decoding method.")
    add("--max-reply-length", type=int, default=64, help="Most tokens in a generated reply.")
    add("--avoid-repeats", type="bool", default=False, help="Never repeat an earlier reply, or stutter.")
    add("--crisis-guard", type="bool", default=True, help="Answer live messages that suggest a crisis with a referral.")
    add("--helplines", help="YAML file of helplines for the referral.")
    if "validation_metric" not in partial_opt:
        add("--seed", type=int, help="Seed for sampling.")


def settle(opt: Opt, saved: dict[str, Any], fixed: Sequence[str], weights_file: str | None) -> None:
    """Merges a model's `saved` options into `opt`. The command line may change all but the `fixed` ones."""
    given = opt.get("override", {})
    for name, value in saved.items():
        if name in fixed and given.get(name, value) != value:
            raise InputError(f"{weights_file} has {flag(name)} {value}, which can't be changed.")
        opt[name] = given.get(name, value)
    for name in ("comet", "base_model"):
        if opt.get(name, "mini") not in ("mini", "bart") and Path(opt[name]).exists():
            opt[name] = str(Path(opt[name]).resolve())  # The model must open from any directory.
    if given.get("truncate", -1) > 0:
        opt["text_truncate"] = given["truncate"]
    if opt["fp16"]:
        opt.update(fp16=False, precision="bfloat16")
    _check(opt)


def _check(opt: Opt) -> None:
    for name, reason in _UNSUPPORTED.items():
        if opt.get(name):
            raise InputError(f"{flag(name)} is not supported: {reason}.")
    if opt.get("ddp_backend", "ddp") != "ddp":
        raise InputError("Only --ddp-backend ddp is supported.")
    for name in ("beam_size", "topk", "topp", "temperature", "max_reply_length", "text_truncate"):
        if opt[name] <= 0:
            raise InputError(f"{flag(name)} must be above 0.")
    if opt["beam_size"] > 1 and opt["inference"] != "beam":
        raise InputError("--beam-size above 1 needs --inference beam.")
