"""Stand-ins for a pretrained model's linear layers: plain, with LoRA, and with half-size weights."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_cem.hardware import linear

_LORA_SCALE = 2.0


class Projection(nn.Module):
    """A linear layer that, while frozen, keeps a bfloat16 copy instead of making one at each use."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self._low_precision: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.requires_grad or not torch.is_autocast_enabled(x.device.type):
            return linear(x, self.weight, self.bias)
        if self._low_precision is None:
            self._low_precision = self.weight.bfloat16()
        return F.linear(x, self._low_precision, self.bias)


class LoraProjection(Projection):
    def __init__(self, weight: Tensor, bias: Tensor | None, rank: int) -> None:
        super().__init__(weight, bias)
        outputs, inputs = weight.shape
        self.lora_down = nn.Parameter(torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))
        self.lora_up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        if torch.is_autocast_enabled(x.device.type):
            rows = rows.bfloat16()
        base, low_rank = super().forward(rows), F.linear(rows, self.lora_down)
        return base.addmm_(low_rank, self.lora_up.T.to(base.dtype), alpha=_LORA_SCALE).unflatten(0, x.shape[:-1])

    def merged(self) -> Projection:
        self.weight.data.addmm_(self.lora_up.data, self.lora_down.data, alpha=_LORA_SCALE)
        return Projection(self.weight, self.bias)


class HalfProjection(nn.Module):
    """Weights in float16 and arithmetic in float32, for inference on an x86 CPU.

    Writing a token reads every weight once, so halving them sets the pace. Unlike int8 or bfloat16,
    this rounds no activation, and so a reply does not depend on the others in its batch.
    """

    AVAILABLE = "fbgemm" in torch.backends.quantized.supported_engines

    def __init__(self, layer: Projection) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default

    def forward(self, x: Tensor) -> Tensor:
        return self._multiply(x, self._packed)


def replace_layers(model: nn.Module, replacement: Callable[[Any], nn.Module | None]) -> None:
    """One at a time, so that each old layer's memory is free before the next is copied."""
    for name in [name for name, _ in model.named_children()]:
        if (new := replacement(getattr(model, name))) is not None:
            setattr(model, name, new)
        else:
            replace_layers(getattr(model, name), replacement)


def as_projection(layer: nn.Module) -> Projection | None:
    if type(layer) is nn.Linear:
        return Projection(layer.weight, layer.bias)
    if type(layer).__name__ == "Conv1D":  # GPT-2's linear layer, which is stored transposed
        return Projection(nn.Parameter(layer.get_parameter("weight").data.T.contiguous()), layer.get_parameter("bias"))
    return None
