"""The one format for all weights: safetensors with a JSON header, so loading runs no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import write_whole

FORMAT_VERSION = 1
_HEADER_KEY = "parlai-cem"

Header = dict[str, Any]


def save(path: str | Path, kind: str, header: Header, tensors: Mapping[str, Tensor]) -> None:
    metadata = {_HEADER_KEY: json.dumps({**header, "kind": kind, "version": FORMAT_VERSION})}
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_whole(path, safetensors.torch.save(on_cpu, metadata))


def read_header(path: str | Path, kind: str | None = None) -> Header:
    with _opened(path) as file:
        metadata = file.metadata() or {}
    if _HEADER_KEY not in metadata:
        raise InputError(f"{path} is not a parlai-cem model file.")
    header: Header = json.loads(metadata[_HEADER_KEY])
    if header["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {header['version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade parlai-cem."
        )
    if kind not in (None, header["kind"]):
        raise InputError(f"{path} holds a {header['kind']} model, not a {kind} model.")
    return header


def is_ours(path: str | Path) -> bool:
    try:
        read_header(path)
    except InputError:
        return False
    return True


def read_tensors(path: str | Path, prefix: str = "") -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named without it."""
    with _opened(path) as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (not a dict)
        return {name.removeprefix(prefix): file.get_tensor(name).clone() for name in names}


def halved(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}


def write_companions(path: str | Path, header: Header) -> None:
    """ParlAI finds a model's agent through `.opt`, and expects a `.dict`. The model file alone holds the model.

    `.opt` never names an extension's class, which ParlAI would import unasked.
    """
    write_whole(
        f"{path}.opt", json.dumps({**header["options"], **header["decoding"], "model": header["kind"]}, indent=2)
    )
    write_whole(f"{path}.dict", "".join(f"{word}\n" for word in header.get("words", ())))


def release(source: str | Path, destination: str | Path) -> None:
    """A copy of a trained model for shipping: in half precision, and closed to further training in place."""
    header = read_header(source)
    del header["run"]
    save(destination, header["kind"], header, halved(read_tensors(source)))


@contextmanager
def _opened(path: str | Path) -> Iterator[Any]:
    if not Path(path).is_file():
        raise InputError(f"There is no model file at {path}.")
    try:
        with safetensors.safe_open(str(path), "pt") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut off or is not a parlai-cem model file ({error}).") from error
