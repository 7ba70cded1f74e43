"""OpenAI's chat-completion bodies."""

import json
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from parlai_cem.chat.server.batcher import Answer
from parlai_cem.data.errors import InputError
from parlai_cem.models.responder import Steering

Json = dict[str, Any]


def decoding_of(request: Json) -> Json:
    for name in ("tools", "functions", "stop", "logprobs", "logit_bias"):
        if request.get(name):
            raise InputError(f"'{name}' is not supported.")
    if request.get("n") not in (None, 1):
        raise InputError("Only n = 1 is supported.")
    if not isinstance(request.get("stream"), bool | None) or not isinstance(request.get("stream_options"), dict | None):
        raise InputError("'stream' must be true or false, and 'stream_options' an object.")
    decoding: Json = {
        "temperature": request.get("temperature"),
        "top_p": request.get("top_p"),
        "max_tokens": request.get("max_completion_tokens") or request.get("max_tokens"),
    }
    Steering(**decoding)  # A bad value must not fail the batch that it would join.
    return decoding


def completion(model: str, answer: Answer, max_tokens: int | None) -> Json:
    extras = asdict(answer.reply)
    text = extras.pop("text")
    was_cut = answer.reply_tokens >= (max_tokens or float("inf")) and not answer.reply.crisis
    message = {"role": "assistant", "content": text}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message | extras, "finish_reason": "length" if was_cut else "stop"}],
        "usage": {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.reply_tokens,
            "total_tokens": answer.prompt_tokens + answer.reply_tokens,
        },
        **extras,
    }


def events(whole: Json, with_usage: bool) -> Iterator[str]:
    """A finished and checked completion, as server-sent events."""
    (choice,) = whole["choices"]
    common = {name: whole[name] for name in ("id", "created", "model", "crisis")} | {"object": "chat.completion.chunk"}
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
