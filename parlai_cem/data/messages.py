"""Chat-style messages, as the Python API and the server take them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from parlai_cem.data.errors import InputError
from parlai_cem.data.text import encodable

MAX_MESSAGE_CHARACTERS = 20_000
MAX_MESSAGES = 200
PICTURE = "\ufffc"  # Unicode's stand-in for an embedded object
_MAX_CHARACTERS = 100_000
_SPOKEN = ("user", "assistant")
_ROLES = (*_SPOKEN, "system", "developer", "tool", "function")

Messages = Sequence[Mapping[str, Any]]


def text_of(content: Any) -> str:
    """Of a message's parts, only the text can be read."""
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        texts = [part["text"] for part in content if isinstance(part.get("text"), str)]
        content = "\n".join(texts) if any(map(str.strip, texts)) or len(texts) == len(content) else PICTURE
    if not isinstance(content, str):
        raise InputError("Each message needs text as its content.")
    return encodable(content)


def to_history(messages: Messages) -> list[str]:
    """The newest of what the two sides said, in alternation. Only a persona instructs a model, so the rest goes."""
    if not isinstance(messages, Sequence) or isinstance(messages, str):
        raise InputError('Messages are a list such as [{"role": "user", "content": "Hello"}].')
    spoken = []
    for message in messages[-10 * MAX_MESSAGES :]:
        if (role := isinstance(message, Mapping) and str(message.get("role")).strip().lower()) not in _ROLES:
            raise InputError(f"Each message needs a role, one of: {', '.join(_ROLES)}.")
        is_tool_call = role == "assistant" and message.get("content") is None
        if role in _SPOKEN and not is_tool_call:
            spoken.append((role, text_of(message.get("content"))))
    if not spoken or spoken[-1][0] != "user":
        raise InputError("The last message must be the user's.")
    runs = ["\n".join(text for _, text in run) for _, run in groupby(spoken, key=lambda message: message[0])]
    history = [_ends(text, MAX_MESSAGE_CHARACTERS) for text in runs[-MAX_MESSAGES:-1]]
    while sum(map(len, history)) > _MAX_CHARACTERS:
        del history[0]
    return [*history, _ends(runs[-1], _MAX_CHARACTERS)]


def _ends(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2 - 1]} {text[-size // 2 :]}"


def to_messages(history: Sequence[str], system_prompt: str = "") -> list[dict[str, str]]:
    spoken = [{"role": ("assistant", "user")[(len(history) - n) % 2], "content": t} for n, t in enumerate(history)]
    return [{"role": "system", "content": system_prompt}] * bool(system_prompt) + spoken
