"""Loads a model and its tokenizer through transformers, with errors that name the model."""

from pathlib import Path
from typing import Any

from parlai_cem.data.errors import InputError


def load_tokenizer(name: str, folder: Path) -> Any:
    return _load("AutoTokenizer", "a model with a tokenizer", name, folder)


def load_causal_model(name: str, folder: Path) -> Any:
    return _load("AutoModelForCausalLM", "a causal language model", name, folder).float()


def load_seq2seq_model(name: str, folder: Path) -> Any:
    return _load("AutoModelForSeq2SeqLM", "a sequence-to-sequence model", name, folder).float()


def _load(loader: str, kind: str, name: str, folder: Path) -> Any:
    import transformers  # takes seconds, and only some commands need it

    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, loader).from_pretrained(str(folder), trust_remote_code=False)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Can't load '{name}' as {kind}: {str(error).strip().splitlines()[0]}") from error
