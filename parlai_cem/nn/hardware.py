"""Speed tricks that depend on the machine."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from functools import cache

import torch
from torch import Tensor, nn

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_ONEDNN_MIN_ROWS = 4
_BLOCK = 128


def best_device(gpu: int = -1, no_cuda: bool = False) -> torch.device:
    if no_cuda or not torch.cuda.is_available():
        return torch.device("mps" if torch.backends.mps.is_available() and not no_cuda else "cpu")
    return torch.device("cuda", gpu if gpu >= 0 else torch.cuda.current_device())


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _ONEDNN and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, enabled: bool = True) -> AbstractContextManager[None]:
    """Matrix products in bfloat16, where the hardware has it: four times float32's speed on a CPU."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and has_fast_bfloat16(device))


def keep_freed_memory() -> None:
    """Stop glibc returning each large tensor to the kernel, to be faulted in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def return_freed_memory() -> None:
    """For a process that lives long, whose heap would otherwise creep up as it fragments."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class MemorySweeper:
    """Returns freed memory once `every` turns have been counted. Sooner, faulting it in again would cost time."""

    def __init__(self, every: int) -> None:
        self._every, self._count = every, 0

    def count(self, turns: int) -> None:
        self._count += turns
        if self._count >= self._every:
            self._count = 0
            return_freed_memory()


def cache_few_kernels() -> None:
    """oneDNN keeps a kernel for each of its last 1,024 shapes, hundreds of MB. Call this before its first use."""
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "192")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN for float32 inference: twice the default library's speed on AMD."""
    if (
        _ONEDNN
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() >= _ONEDNN_MIN_ROWS * x.size(-1)
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
    ):
        # A strided weight would send oneDNN to its reference kernel, which is far slower.
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`x.topk(k)` on a matrix. A CPU vectorises `amax` but not `topk`, so it picks the k best blocks first."""
    blocks = x.size(1) // _BLOCK
    if not x.is_cpu or blocks < 4 * k:
        return x.topk(k)
    best_blocks = x.unfold(1, _BLOCK, _BLOCK).amax(-1).topk(k).indices
    columns = (best_blocks[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    columns = torch.cat([columns, torch.arange(blocks * _BLOCK, x.size(1)).expand(len(x), -1)], 1)
    values, places = x.gather(1, columns).topk(k)
    return values, columns.gather(1, places)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
