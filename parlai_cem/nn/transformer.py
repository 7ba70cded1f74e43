"""Pre-norm Transformer stacks over packed sequences, and the decoder's cache."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_cem.nn.hardware import Linear, linear
from parlai_cem.nn.packing import Packing

_TAPS = 3


@dataclass(frozen=True)
class Shape:
    width: int
    heads: int
    attention_size: int
    ffn_size: int
    convolutional: bool
    dropout: float


def sinusoids(position: Tensor, width: int) -> Tensor:
    rates = torch.logspace(0, -4, (width + 1) // 2, device=position.device)
    angles = torch.arange(int(position.max()) + 1, device=position.device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], -1)[position, :width]


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    mask: Tensor | None = None,
    causal: bool = False,
    bias: Tensor | None = None,
) -> Tensor:
    """Attention on [batch, length, size] tensors. `mask` is [batch, keys]; `bias` [heads, length, keys]."""
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    mask = None if mask is None else mask[:, None, None]
    if mask is not None and bias is not None:
        mask = torch.where(mask, bias, float("-inf"))
    # On a CPU, short sequences are slower in bfloat16.
    with torch.autocast("cpu", enabled=False):
        if query.is_cpu:
            query, key, value = query.float(), key.float(), value.float()
        mixed = F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


class Dropout(nn.Dropout):
    """Draws eight decisions from each random number; on a CPU the drawing is most of dropout's cost."""

    def forward(self, x: Tensor) -> Tensor:
        dropped = round(self.p * 256)
        if not self.training or not dropped:
            return x
        if not x.is_cpu:
            return super().forward(x)
        bits = torch.empty(-(-x.numel() // 8), dtype=torch.int64, device=x.device).random_(-(2**63), None)
        keep = bits.view(torch.uint8)[: x.numel()].view(x.shape).to(x.dtype)
        return x * keep.sub_(dropped - 1).clamp_(0, 1).mul_(256 / (256 - dropped))


@dataclass
class Cache:
    """What a decoder keeps between steps. Rows come in equal groups, one for each memory."""

    memory_mask: Tensor  # [groups, length]
    memory: dict[nn.Module, Tensor]  # [groups, length, size]
    past: dict[nn.Module, Tensor] = field(default_factory=dict)  # [rows, steps, size]
    rows_per_group: int = 1
    steps: int = 0

    def select(self, rows: Tensor) -> None:
        """Go on with `rows`, shaped [groups, rows per group]. Groups keep their order."""
        if len(rows) < len(self.memory_mask):
            groups = rows[:, 0] // self.rows_per_group
            self.memory_mask = self.memory_mask[groups]
            self.memory = {owner: x[groups] for owner, x in self.memory.items()}
        self.past = {owner: x.index_select(0, rows.flatten()) for owner, x in self.past.items()}
        self.rows_per_group = rows.size(1)

    def append(self, owner: nn.Module, x: Tensor) -> Tensor:
        self.past[owner] = torch.cat([self.past[owner], x[:, None]], 1) if owner in self.past else x[:, None]
        return self.past[owner]


# Layers read whole packed sequences, or one new token for each row of a cache.
Layout = Packing | Cache


class SelfAttention(nn.Module):
    def __init__(self, shape: Shape, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = shape.heads, causal
        self.qkv = Linear(shape.width, 3 * shape.attention_size, bias=False)
        self.out = Linear(shape.attention_size, shape.width, bias=False)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        qkv = self.qkv(x)
        if isinstance(layout, Cache):
            size = self.out.in_features
            key, value = layout.append(self, qkv[:, size:]).chunk(2, -1)
            return self.out(attend(qkv[:, None, :size], key, value, self.heads)[:, 0])
        padded = layout.pad(qkv)
        query, key, value = padded.flatten(0, -3).chunk(3, -1)
        mask = None if self.causal else layout.mask.repeat(len(query) // len(layout.mask), 1)
        mixed = attend(query, key, value, self.heads, mask, self.causal)
        return self.out(layout.pack(mixed.unflatten(0, padded.shape[:-2])))


class CrossAttention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = Linear(shape.width, shape.attention_size, bias=False)
        self.key_value = Linear(shape.width, 2 * shape.attention_size, bias=False)
        self.out = Linear(shape.attention_size, shape.width, bias=False)

    def forward(self, x: Tensor, layout: Layout, cache: Cache) -> Tensor:
        key, value = cache.memory[self].chunk(2, -1)
        query = self.query(x)
        query = layout.pad(query) if isinstance(layout, Packing) else query.unflatten(0, (len(key), -1))
        mixed = attend(query, key, value, self.heads, cache.memory_mask)
        return self.out(layout.pack(mixed) if isinstance(layout, Packing) else mixed.flatten(0, 1))


class Convolution(Linear):
    """A width-3 convolution that sees zeros beyond each sequence's ends."""

    def __init__(self, inputs: int, outputs: int, causal: bool) -> None:
        super().__init__(_TAPS * inputs, outputs)
        self.offsets = (-2, -1, 0) if causal else (-1, 0, 1)

    def over(self, x: Tensor, layout: Layout) -> Tensor:
        if isinstance(layout, Cache):
            window = layout.past[self] = layout.append(self, x)[:, -_TAPS:]
            return self(F.pad(window, (0, 0, _TAPS - window.size(1), 0)).flatten(1))
        if x.size(-1) <= self.out_features:
            return self(torch.cat([layout.shift(x, offset) for offset in self.offsets], -1))
        # Shifting after the product moves the narrower of the two tensors.
        by_tap = self.weight.unflatten(1, (_TAPS, -1)).transpose(0, 1).flatten(0, 1)
        taps = linear(x, by_tap).chunk(_TAPS, -1)
        return sum((layout.shift(tap, offset) for tap, offset in zip(taps, self.offsets, strict=True)), self.bias)


class ConvolutionalFeedForward(nn.Module):
    def __init__(self, shape: Shape, causal: bool) -> None:
        super().__init__()
        self.first = Convolution(shape.width, shape.ffn_size, causal)
        self.second = Convolution(shape.ffn_size, shape.width, causal)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.second.over(self.first.over(x, layout).relu(), layout).relu()


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.first = Linear(shape.width, shape.ffn_size)
        self.second = Linear(shape.ffn_size, shape.width)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.second(self.first(x).relu())


class Layer(nn.Module):
    def __init__(self, shape: Shape, decodes: bool) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(shape.width)
        self.attention = SelfAttention(shape, causal=decodes)
        if decodes:
            self.cross_norm = nn.LayerNorm(shape.width)
            self.cross = CrossAttention(shape)
        self.ffn_norm = nn.LayerNorm(shape.width)
        self.ffn = ConvolutionalFeedForward(shape, decodes) if shape.convolutional else FeedForward(shape)
        self.dropout = Dropout(shape.dropout)

    def forward(self, x: Tensor, layout: Layout, cache: Cache | None = None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), layout))
        if cache is not None:
            x = x + self.dropout(self.cross(self.cross_norm(x), layout, cache))
        return x + self.dropout(self.ffn(self.ffn_norm(x), layout))


class Stack(nn.Module):
    """A linear map to the model's width, positions, layers and a final norm."""

    def __init__(self, shape: Shape, inputs: int, layers: int, decodes: bool = False) -> None:
        super().__init__()
        self.project = Linear(inputs, shape.width, bias=False)
        self.layers = nn.ModuleList(Layer(shape, decodes) for _ in range(layers))
        self.norm = nn.LayerNorm(shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(self, x: Tensor, layout: Layout, cache: Cache | None = None) -> Tensor:
        return self.after_projection(self.project(self.dropout(x)), layout, cache)

    def after_projection(self, x: Tensor, layout: Layout, cache: Cache | None = None) -> Tensor:
        position = layout.position if isinstance(layout, Packing) else torch.tensor([layout.steps], device=x.device)
        x = x + sinusoids(position, x.size(-1)).to(x.dtype)
        for layer in self.layers:
            x = layer(x, layout, cache)
        return self.norm(x)


class Decoder(Stack):
    def __init__(self, shape: Shape, inputs: int, layers: int) -> None:
        super().__init__(shape, inputs, layers, decodes=True)

    def read(self, memory: Tensor, packing: Packing, repeats: int = 1) -> Cache:
        """A cache that attends to each sequence of `memory`, `repeats` times in a row."""
        readers = [module for module in self.modules() if isinstance(module, CrossAttention)]
        return Cache(
            packing.mask.repeat_interleave(repeats, 0),
            {reader: packing.pad(reader.key_value(memory)).repeat_interleave(repeats, 0) for reader in readers},
        )

    def step(self, x: Tensor, cache: Cache) -> Tensor:
        x = self(x, cache, cache)
        cache.steps += 1
        return x
