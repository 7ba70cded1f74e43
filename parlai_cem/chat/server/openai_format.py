"""OpenAI's chat-completion bodies."""

import json
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Reply
from parlai_cem.models.responder import Steering

Json = dict[str, Any]
_TOP_P = 0.9


def steering_of(request: Json, operator: Steering, hands_over: bool) -> Steering:
    """Many clients send a temperature of 1 unasked, so theirs counts only where it is more careful."""
    for name in ("logprobs", "logit_bias"):
        if request.get(name):
            raise InputError(f"'{name}' is not supported.")
    if any(request.get(name) not in (None, "auto", "none") for name in ("tool_choice", "function_call")):
        raise InputError("This model calls no tools, so none can be required.")
    if request.get("n") not in (None, 1):
        raise InputError("Only n = 1 is supported.")
    if not isinstance(request.get("stream"), bool | None) or not isinstance(request.get("stream_options"), dict | None):
        raise InputError("'stream' must be true or false, and 'stream_options' an object.")
    max_tokens, stop = request.get("max_completion_tokens") or request.get("max_tokens"), request.get("stop") or []
    stops = tuple(stop) if isinstance(stop, list) else (stop,)
    asked = Steering(request.get("temperature"), request.get("top_p"), max_tokens, request.get("seed"), stops)
    if 0 in (asked.temperature, asked.top_p):
        return replace(asked, temperature=0, top_p=None, seed=None)
    if hands_over and (asked.temperature or asked.top_p):
        return asked
    if not operator.temperature:
        return replace(asked, temperature=operator.temperature, top_p=None)
    return replace(
        asked, temperature=min(operator.temperature, asked.temperature or 2), top_p=min(_TOP_P, asked.top_p or 1)
    )


def completion(model: str, reply: Reply, prompt_tokens: int, reply_tokens: int) -> Json:
    extras = asdict(reply)
    text, was_cut = extras.pop("text"), extras.pop("was_cut")
    message = {"role": "assistant", "content": text}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message | extras, "finish_reason": "length" if was_cut else "stop"}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": reply_tokens,
            "total_tokens": prompt_tokens + reply_tokens,
        },
        **extras,
    }


def events(whole: Json, with_usage: bool) -> Iterator[str]:
    """A finished and checked completion, as server-sent events."""
    (choice,) = whole["choices"]
    common = {name: whole[name] for name in ("id", "created", "model", "crisis", "risk")} | {
        "object": "chat.completion.chunk"
    }
    extras = {name: value for name, value in choice["message"].items() if name not in ("role", "content")}

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return common | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    chunks = [chunk({"role": "assistant", "content": "", **extras}) | extras]
    chunks += [chunk({"content": word}) for word in re.findall(r"\s*\S+", choice["message"]["content"])]
    chunks.append(chunk({}, choice["finish_reason"]) | extras)
    if with_usage:
        chunks.append(common | {"choices": [], "usage": whole["usage"]})
    yield from (f"data: {json.dumps(part)}\n\n" for part in chunks)
    yield "data: [DONE]\n\n"


def error(status: int, message: str, code: str | None = None) -> Json:
    kind = "rate_limit_error" if status == 429 else "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
