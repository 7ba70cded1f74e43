"""`parlai-cem serve`. Nothing that people write is logged or stored."""

import asyncio
import socket
import time
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import prometheus_client as prometheus
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from parlai_cem.chat.guard.helplines import links
from parlai_cem.chat.guard.replies import NOTICE
from parlai_cem.chat.listener import Listener, load
from parlai_cem.chat.server import openai_format
from parlai_cem.chat.server.admission import API_KEY_VARIABLE, Refusal, admit, is_local, json_body
from parlai_cem.chat.server.batcher import MAX_WAITING, Batcher
from parlai_cem.data.errors import EngineError, InputError
from parlai_cem.data.messages import to_history
from parlai_cem.data.turns import Reply
from parlai_cem.models.responder import Steering
from parlai_cem.nn.hardware import cache_few_kernels

SHUTDOWN_SECONDS = 10
_PAGE_FILES = {"/": "page.html", "/page.css": "page.css", "/page.js": "page.js"}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_LATENCY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)
_MAX_USER_CHARACTERS = 256
_CHARACTERS_COUNTED = 4000  # Counting more tokens than any model reads would only hold up other requests.


@dataclass(frozen=True)
class Settings:
    api_key: str | None = None
    origins: Sequence[str] = ()
    temperature: float | None = None  # Unset, the model's chat settings apply.
    client_decoding: bool = False


def serve(model: str, host: str, port: int, settings: Settings, **options: Any) -> None:
    if not settings.api_key and not is_local(host):
        raise InputError(f"Serving on {host} lets others connect, so it needs a key: set {API_KEY_VARIABLE}.")
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Can't listen on {host}, port {port}: {error}") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    cache_few_kernels()
    listener = load(model, **options)
    listener.reply([{"role": "user", "content": "Hello."}])  # loads what the first visitor would wait for
    app = Service(listener, Path(model).name, settings).app()
    print(f"Serving {model} at http://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}", flush=True)
    server_for(app).run([listening])


def server_for(app: Starlette) -> uvicorn.Server:
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=SHUTDOWN_SECONDS)
    return uvicorn.Server(config)


class Service:
    def __init__(self, listener: Listener, name: str, settings: Settings) -> None:
        self.listener, self.name, self.settings, self.batcher = listener, name, settings, Batcher(listener)
        self.decoding = Steering(settings.temperature)
        self.description = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "parlai-cem"}
        self.registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "parlai_cem", "registry": self.registry}
        self.requests = prometheus.Counter("requests", "Chat requests, by HTTP status", ["status"], **own)
        self.risks = prometheus.Counter("replies", "Replies, by risk level", ["risk"], **own)
        self.latency = prometheus.Histogram("reply_seconds", "Time to a reply", buckets=_LATENCY_BUCKETS, **own)
        prometheus.Gauge("queue_length", "Requests that are waiting", **own).set_function(lambda: self.batcher.waiting)
        prometheus.ProcessCollector(registry=self.registry)
        for risk in ("none", "concern", "crisis"):
            self.risks.labels(risk)

    def app(self) -> Starlette:
        origins = [origin.rstrip("/") for origin in self.settings.origins]
        if wrong := [
            origin for origin in origins if not origin.startswith(("http://", "https://")) or origin.count("/") > 2
        ]:
            raise InputError(f"--allow-origin takes an origin such as https://app.example.org, not {wrong[0]}.")
        routes = [
            Route("/v1/chat/completions", self.chat, methods=["POST"]),
            Route("/v1/models", self.models),
            Route("/v1/models/{model}", self.models),
            Route("/health", self.health),
            Route("/metrics", self.metrics),
            *(Route(path, self.page) for path in _PAGE_FILES),
        ]
        cors = Middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"], allow_headers=["*"])
        handlers: Any = dict.fromkeys((HTTPException, InputError, Exception), self.error)
        return Starlette(routes=routes, middleware=[cors], exception_handlers=handlers)

    async def chat(self, request: Request) -> Response:
        start = time.perf_counter()
        admit(request, self.settings.api_key)
        body = await json_body(request)
        self._check_model(body.get("model", self.name))
        history = to_history(body.get("messages"))  # type: ignore[arg-type]
        steering = openai_format.steering_of(body, self.decoding, self.settings.client_decoding)
        user = str(body["user"])[:_MAX_USER_CHARACTERS] if body.get("user") is not None else None
        is_stream, with_usage = body.get("stream"), bool((body.get("stream_options") or {}).get("include_usage"))
        del body  # Its pictures need not wait in the queue.
        reply = await _unless_abandoned(request, self.batcher.answer(history, steering, user))
        self.requests.labels(200).inc()
        self.risks.labels(reply.risk).inc()
        self.latency.observe(time.perf_counter() - start)
        counts = map(self.listener.responder.count_tokens, (" ".join(history)[-_CHARACTERS_COUNTED:], reply.text))
        completion = openai_format.completion(self.name, reply, *counts)
        if not is_stream:
            return JSONResponse(completion, 200, _HEADERS)
        # The guard must see a whole reply before any of it leaves, so every event is ready at once.
        return Response("".join(openai_format.events(completion, with_usage)), 200, _HEADERS, "text/event-stream")

    async def models(self, request: Request) -> Response:
        admit(request, self.settings.api_key)
        self._check_model(request.path_params.get("model", self.name))
        listing = {"object": "list", "data": [self.description]}
        return JSONResponse(self.description if request.path_params else listing, 200, _HEADERS)

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"}, 200, _HEADERS)

    async def metrics(self, request: Request) -> Response:
        admit(request, self.settings.api_key)
        return Response(prometheus.generate_latest(self.registry), 200, _HEADERS, prometheus.CONTENT_TYPE_LATEST)

    async def page(self, request: Request) -> Response:
        file = Path(__file__).with_name(_PAGE_FILES[request.scope["path"]])
        content, helplines = file.read_text(encoding="utf-8"), self.listener.helplines
        if file.suffix == ".html":
            values = {"notice": NOTICE, "persona": self.listener.persona, "helplines": helplines}
            content = jinja2.Template(content, autoescape=True).render(**values, links=links(helplines))
        return Response(content, 200, _HEADERS, _MEDIA_TYPES[file.suffix])

    async def error(self, request: Request, error: Exception) -> Response:
        if not isinstance(error, HTTPException):
            status = 502 if isinstance(error, EngineError) else 400 if isinstance(error, InputError) else 500
            error = HTTPException(status, "The server failed to write a reply." if status == 500 else str(error))
        if request.method == "POST":
            self.requests.labels(error.status_code).inc()
        body = openai_format.error(error.status_code, error.detail, getattr(error, "code", None))
        return JSONResponse(body, error.status_code, error.headers)

    def _check_model(self, requested: Any) -> None:
        if requested not in (self.name, self.name.removeprefix("zoo:")):
            raise Refusal(404, f"That model does not exist. This server has '{self.name}'.", "model_not_found")


async def _unless_abandoned(request: Request, work: Coroutine[Any, Any, Reply]) -> Reply:
    """Once the body is read, the only event left is the client's leaving."""
    answer, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise Refusal(499, "The client left.", "abandoned")
        return answer.result()
    except asyncio.QueueFull:
        message = f"The server is busy: its limit of {MAX_WAITING} waiting requests is reached. Try again shortly."
        raise Refusal(429, message, "queue_full", {"Retry-After": "1"}) from None
    finally:
        answer.cancel()
        leaving.cancel()
