"""Empathetic dialogue for ParlAI. `load("zoo:cem").reply(messages)` is the way in from Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Reply

if TYPE_CHECKING:
    from parlai_cem.chat.listener import Listener, load


__all__ = ["InputError", "Listener", "Reply", "load"]


def __getattr__(name: str) -> Any:
    # Importing torch takes a second, which `parlai-cem --help` should not wait for.
    if name in __all__:
        return getattr(import_module("parlai_cem.chat.listener"), name)
    raise AttributeError(f"module 'parlai_cem' has no attribute '{name}'")
