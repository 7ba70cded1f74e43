"""Stand-ins for a pretrained model's linear layers: plain, with peft's LoRA, and with half-size weights."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_cem.nn.hardware import linear

LORA_SCALE = 2.0
# peft's names for an adapter's two matrices, and those in model files.
_SAVED_NAMES = {"lora_A.default.weight": "lora_down", "lora_B.default.weight": "lora_up"}


class Projection(nn.Linear):
    """A linear layer that, while frozen, keeps a bfloat16 copy instead of making one at each use."""

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__(weight.size(1), len(weight), device="meta")
        self.weight, self.bias = weight, bias
        self._low_precision: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.requires_grad or not torch.is_autocast_enabled(x.device.type):
            return linear(x, self.weight, self.bias)
        if self._low_precision is None:
            self._low_precision = self.weight.bfloat16()
        return F.linear(x, self._low_precision, self.bias)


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


def add_adapters(model: Any, rank: int) -> None:
    """On every linear layer but the output. Nothing else is trained."""
    import peft

    head = model.get_output_embeddings()
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear) and layer is not head]
    peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules=names), model)


def merged(layer: Any) -> nn.Module | None:
    if not hasattr(layer, "lora_A"):
        return None
    layer.merge()
    return layer.get_base_layer()


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    weights = {name: weight.data for name, weight in model.named_parameters() if weight.requires_grad}
    for theirs, ours in _SAVED_NAMES.items():
        weights = {name.replace(theirs, ours): weight for name, weight in weights.items()}
    return weights
