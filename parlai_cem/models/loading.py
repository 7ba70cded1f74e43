"""Which responder a model file holds."""

from typing import Any

from parlai_cem.data.errors import InputError
from parlai_cem.models.cem.responder import CemResponder
from parlai_cem.models.endpoint import EndpointResponder
from parlai_cem.models.lm import engine
from parlai_cem.models.lm.cem import CemLmResponder
from parlai_cem.models.lm.responder import LmResponder
from parlai_cem.models.responder import Responder
from parlai_cem.models.trainable import Origin, Trainable
from parlai_cem.nn.hardware import best_device
from parlai_cem.storage.model_file import Header


def responder_in(header: Header) -> type[Trainable] | None:
    cem = CemLmResponder if "base_model" in header.get("options", {}) else CemResponder
    return {"cem": cem, "coral": LmResponder}.get(header["kind"])


def open_responder(responder: type[Trainable], options: Any, origin: Origin) -> Responder:
    """The model in PyTorch, or the engine that stands in for it."""
    if options.engine_url:
        if origin.training:
            raise InputError("--engine-url only writes replies. It can't be trained.")
        return EndpointResponder(options)
    if issubclass(responder, CemLmResponder) and options.engine != "torch":
        obstacle = engine.obstacle(options, origin) if responder is CemLmResponder else "it runs no extension"
        if obstacle and options.engine != "auto":
            raise InputError(f"--engine llama.cpp can't be used: {obstacle}.")
        if not obstacle and (options.engine != "auto" or best_device(options.gpu, options.no_cuda).type != "cuda"):
            return engine.EngineResponder(options, origin)
    return responder(options, origin)


def check_extension(origin: Origin, asked_for: str | None) -> None:
    """A file only names the class that trained it. Importing that class is the user's decision."""
    if origin.is_own and (needed := origin.header.get("agent")) not in (None, asked_for):
        raise InputError(
            f"{origin.file} was trained by the agent {needed}. "
            f"If you trust that code, add -m {needed}, or pass the class as `agent` to parlai_cem.load."
        )
