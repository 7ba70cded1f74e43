"""Sequences laid end to end, so that token-wise layers never run on padding."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

# CPU kernels are compiled for each matrix shape, so few shapes should occur.
_ROW_MULTIPLE = 32


class Packing:
    """Where each sequence lies in a [..., rows, width] tensor.

    Rows past `size` are filler. No real row ever reads one.
    """

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.size = sum(lengths)
        self.rows = self.size + (-self.size % _ROW_MULTIPLE if self.size > _ROW_MULTIPLE else 0)
        self.lengths = torch.tensor(lengths, device=device)
        self.starts = self.lengths.cumsum(0) - self.lengths
        steps = torch.arange(max(lengths), device=device)
        self.mask = steps < self.lengths[:, None]  # [sequences, longest]
        self._row_of_slot = ((self.starts[:, None] + steps) * self.mask).flatten()
        self._slot_of_row = self.fill(self.mask.flatten().nonzero()[:, 0])
        self.sequence = self._slot_of_row // len(steps)
        self.position = self._slot_of_row % len(steps)

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> tuple["Packing", Tensor]:
        """The packing of `sequences`, and their tokens packed by it."""
        packing = cls([len(sequence) for sequence in sequences], device)
        return packing, packing.tokens(sequences)

    def tokens(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        return self.fill(torch.tensor(list(chain.from_iterable(sequences)), device=self.mask.device))

    def fill(self, real: Tensor) -> Tensor:
        """[size, ...] -> [rows, ...]"""
        return torch.cat([real, real.new_zeros(self.rows - self.size, *real.shape[1:])])

    def pad(self, x: Tensor) -> Tensor:
        """[..., rows, width] -> [..., sequences, longest, width], with junk outside `mask`."""
        return x.index_select(-2, self._row_of_slot).unflatten(-2, self.mask.shape)

    def pack(self, x: Tensor) -> Tensor:
        """The inverse of `pad`."""
        return x.flatten(-3, -2).index_select(-2, self._slot_of_row)

    def shift(self, x: Tensor, offset: int) -> Tensor:
        """Each row's neighbour `offset` places on in its sequence, or zero if there is none."""
        if offset == 0:
            return x
        neighbour = self.position + offset
        exists = (neighbour >= 0) & (neighbour < self.lengths[self.sequence])
        return x.roll(-offset, -2) * exists[:, None].to(x.dtype)

    def sum(self, x: Tensor) -> Tensor:
        """[rows, ...] -> [sequences, ...]"""
        totals = x.new_zeros(len(self.lengths), *x.shape[1:])
        return totals.index_add(0, self.sequence[: self.size], x[: self.size])

    def mean(self, x: Tensor) -> Tensor:
        return self.sum(x) / self.lengths[:, None]
