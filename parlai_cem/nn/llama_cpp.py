"""llama.cpp, inside this process."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from parlai_cem.data.files import digest, key_for
from parlai_cem.nn import gguf_files
from parlai_cem.nn.hardware import return_freed_memory
from parlai_cem.storage.hub import converted_models
from parlai_cem.storage.model_file import read_tensors

Json = dict[str, Any]
_FILES_VERSION = 1  # Raise it when `gguf_files` would write something else.


class LlamaCpp:
    """A quantised pretrained model with adapters. They stay apart, since rounding would wipe out a merged one."""

    def __init__(self, folder: Path, four_bits: bool, file: Path, prefix: str, **settings: Any) -> None:
        """The adapters are the tensors of `file` whose names start with `prefix`."""
        import xllamacpp

        params = xllamacpp.CommonParams()
        base = [_stamp(file) for file in sorted(folder.glob("*.safetensors"))]
        params.model.path = _converted([base, four_bits], lambda path: gguf_files.write_model(folder, path, four_bits))
        adapter = _converted(
            digest(file), lambda path: gguf_files.write_adapter(folder, read_tensors(file, prefix), path)
        )
        params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(adapter, 1.0)]
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = torch.get_num_threads()
        # The weights are rearranged as they load, and a mapped file would count as memory a second time.
        params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
        # It always listens on a loopback port. We call it directly, and nobody else has the key.
        params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [secrets.token_hex()]
        params.ui = params.endpoint_slots = params.warmup = params.fit_params = False
        params.verbosity, params.cache_ram_mib = -1, 0
        for name, value in settings.items():
            setattr(params, name, value)
        self._server = xllamacpp.Server(params)

    def complete(self, request: Json) -> Json:
        """Takes and returns the fields of llama.cpp's own /completion."""
        return _checked(self._server.handle_completions({**request, "verbose": True}))["__verbose"]


def _converted(source: Any, write: Callable[[Path], None]) -> str:
    path = converted_models("gguf") / f"{key_for([source, _FILES_VERSION])}.gguf"
    if not path.exists():
        with FileLock(f"{path}.lock"):
            for leftover in path.parent.glob(f"{path.name}.*.partial"):
                leftover.unlink()
            if not path.exists():
                write(path)
        return_freed_memory()
    return str(path)


def _stamp(file: Path) -> list[Any]:
    return [file.resolve(), file.stat().st_size, file.stat().st_mtime_ns]


def _checked(answer: Json) -> Json:
    if failure := answer.get("error") or ("code" in answer and answer):
        raise RuntimeError(f"llama.cpp failed: {failure['message']}")
    return answer
