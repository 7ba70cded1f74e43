"""Chat-style messages, as the Python API, the server and JSON Lines files take them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from parlai_cem.data.errors import InputError
from parlai_cem.data.text import encodable

MAX_MESSAGE_CHARACTERS = 20_000
MAX_MESSAGES = 200
_ROLES = ("user", "assistant", "system", "developer")

Messages = Sequence[Mapping[str, Any]]


def role_and_text(message: Any) -> tuple[str, str]:
    if not isinstance(message, Mapping) or str(message.get("role")).strip().lower() not in _ROLES:
        raise InputError(f"Each message needs a role, one of: {', '.join(_ROLES)}.")
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError("Each message needs text as its content.")
    return message["role"].strip().lower(), encodable(content)


def to_history(messages: Messages) -> list[str]:
    """The two sides in alternation. The models were not trained to follow system messages, which are left out."""
    if not isinstance(messages, Sequence) or isinstance(messages, str):
        raise InputError('Messages are a list such as [{"role": "user", "content": "Hello"}].')
    if len(messages) > MAX_MESSAGES:
        raise InputError(f"The conversation has {len(messages)} messages, and the limit is {MAX_MESSAGES}.")
    spoken = [(role, text) for role, text in map(role_and_text, messages) if role in ("user", "assistant")]
    if not spoken or spoken[-1][0] != "user":
        raise InputError("The last message must be the user's.")
    history = ["\n".join(text for _, text in run) for _, run in groupby(spoken, key=lambda message: message[0])]
    if (longest := max(map(len, history))) > MAX_MESSAGE_CHARACTERS:
        raise InputError(f"A turn has {longest:,} characters, and the limit is {MAX_MESSAGE_CHARACTERS:,}.")
    return history


def to_messages(history: Sequence[str], system_prompt: str = "") -> list[dict[str, str]]:
    spoken = [{"role": ("assistant", "user")[(len(history) - n) % 2], "content": t} for n, t in enumerate(history)]
    return [{"role": "system", "content": system_prompt}] * bool(system_prompt) + spoken
