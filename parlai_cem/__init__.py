"""Empathetic dialogue for ParlAI. `load("zoo:cem").reply(messages)` is the way in from Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from parlai_cem.errors import InputError

if TYPE_CHECKING:
    from parlai_cem.listener import Listener, Reply, load

__all__ = ["InputError", "Listener", "Reply", "load"]


def __getattr__(name: str) -> Any:
    # Importing torch and ParlAI takes seconds, which `parlai-cem --help` should not wait for.
    if name in __all__:
        return getattr(import_module("parlai_cem.listener"), name)
    raise AttributeError(f"module 'parlai_cem' has no attribute '{name}'")
