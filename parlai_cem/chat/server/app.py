"""`parlai-cem serve`. Nothing that people write is logged or kept."""

import asyncio
import ipaddress
import json
import os
import secrets
import socket
import time
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from parlai_cem.chat.guard.replies import NOTICE
from parlai_cem.chat.listener import Listener, load
from parlai_cem.chat.server import openai_format
from parlai_cem.chat.server.batcher import MAX_WAITING, Batcher
from parlai_cem.data.errors import InputError
from parlai_cem.data.messages import to_history
from parlai_cem.nn.hardware import cache_few_kernels

API_KEY_VARIABLE = "PARLAI_CEM_API_KEY"
MAX_REQUEST_BYTES = 128 * 1024
_PAGE_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}


class _Refusal(HTTPException):
    def __init__(self, status: int, message: str, code: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(status, message, headers)
        self.code = code


def serve(model: str, host: str, port: int, **options: Any) -> None:
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    if not api_key and not _is_local(host):
        raise InputError(f"Serving on {host} lets others connect, so it needs a key: set {API_KEY_VARIABLE}.")
    cache_few_kernels()
    listener = load(model, **options)
    listener.reply([{"role": "user", "content": "Hello."}])  # loads what the first visitor would wait for
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Can't listen on {host}, port {port}: {error}") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"[{host}]" if ":" in host else host
    print(f"Serving {model} at http://{address}:{listening.getsockname()[1]}", flush=True)
    app = create_app(listener, Path(model).name, api_key)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listening])


def create_app(listener: Listener, name: str, api_key: str | None = None) -> Starlette:
    batcher = Batcher(listener)
    description = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "parlai-cem"}

    def check_model(requested: Any) -> None:
        if requested not in (name, name.removeprefix("zoo:")):
            raise _Refusal(404, f"That model does not exist. This server has '{name}'.", "model_not_found")

    async def models(request: Request) -> Response:
        _admit(request, api_key)
        check_model(request.path_params.get("model", name))
        return JSONResponse(
            description if request.path_params else {"object": "list", "data": [description]}, 200, _HEADERS
        )

    async def chat(request: Request) -> Response:
        _admit(request, api_key)
        body = await _json_body(request)
        check_model(body.get("model", name))
        messages: Any = body.get("messages")
        history, decoding = to_history(messages), openai_format.decoding_of(body)
        try:
            answer = await batcher.answer(messages, history, decoding)
        except asyncio.QueueFull:
            message = f"The server is busy: its limit of {MAX_WAITING} waiting requests is reached. Try again shortly."
            raise _Refusal(429, message, "queue_full", {"Retry-After": "1"}) from None
        completion = openai_format.completion(name, answer, decoding["max_tokens"])
        if not body.get("stream"):
            return JSONResponse(completion, 200, _HEADERS)
        # The guard must see a whole reply before any of it leaves, so every event is ready at once.
        events = openai_format.events(completion, bool((body.get("stream_options") or {}).get("include_usage")))
        return Response("".join(events), 200, _HEADERS, "text/event-stream")

    routes = [
        Route("/v1/chat/completions", chat, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{model}", models),
        *(Route(path, _page_file) for path in _PAGE_FILES),
    ]
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys((HTTPException, InputError, Exception), _error_response)
    )


async def _page_file(request: Request) -> Response:
    file, media_type = _PAGE_FILES[request.scope["path"]]
    content = Path(__file__).with_name(file).read_text(encoding="utf-8")
    return Response(content.replace("{notice}", NOTICE), 200, _HEADERS, media_type)


def _admit(request: Request, api_key: str | None) -> None:
    if api_key:
        given = request.headers.get("authorization", "")
        if not secrets.compare_digest(given.encode("latin-1"), f"Bearer {api_key}".encode()):
            raise _Refusal(401, "The API key is missing or wrong.", "invalid_api_key")
    elif not _is_local(request.url.hostname or ""):
        # Otherwise a web page could reach this server by pointing its own domain at localhost.
        raise _Refusal(403, f"Without {API_KEY_VARIABLE}, this server answers only as localhost.", "host_not_allowed")


async def _json_body(request: Request) -> dict[str, Any]:
    # Browsers let any site send other types without asking this server first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise _Refusal(415, "Send the request with Content-Type: application/json.", "unsupported_media_type")
    content = bytearray()
    try:
        async for part in request.stream():
            content += part
            if len(content) > MAX_REQUEST_BYTES:
                raise _Refusal(
                    413, f"The request is over the limit of {MAX_REQUEST_BYTES:,} bytes.", "request_too_large"
                )
    except ClientDisconnect:
        raise InputError("The request was cut off.") from None
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        raise InputError("The request is not valid JSON.") from None
    if not isinstance(body, dict):
        raise InputError("The request must be a JSON object.")
    return body


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        body = openai_format.error(error.status_code, error.detail, getattr(error, "code", None))
        return JSONResponse(body, error.status_code, error.headers)
    if isinstance(error, InputError):
        return JSONResponse(openai_format.error(400, str(error)), 400)
    return JSONResponse(openai_format.error(500, "The server failed to write a reply."), 500)


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
