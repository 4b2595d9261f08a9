"""Which token of which example each row of a forward pass is, and which of them a tap asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Positions = Sequence[Sequence[int]] | Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None
"""Token positions for each example, or a test of (examples, positions) tensors, or None for all.

An example is numbered by its place in the batch, or among the questions of `Pointer.stream`. A position counts that
example's own tokens from 0, whatever padding there is.
"""


@dataclass(frozen=True)
class Rows:
    """What the first axis of a tapped tensor stands for."""

    layer: int
    examples: torch.Tensor
    positions: torch.Tensor

    def places(self) -> list[tuple[int, int]]:
        """Each row's (example, position)."""
        return list(zip(self.examples.tolist(), self.positions.tolist(), strict=True))


@dataclass(frozen=True)
class Step:
    """One pass through the decoder. `positions` is (batch, queries), and -1 at padding."""

    examples: torch.Tensor
    positions: torch.Tensor
    left_padding: torch.Tensor

    @classmethod
    def of(cls, batch: int, queries: int, cache: Any, mask: torch.Tensor | None) -> "Step":
        """`mask` is the caller's (batch, tokens) padding mask. A cache of our decoding loop lists its own `rows`."""
        offsets, none = torch.arange(queries), torch.zeros(batch, dtype=torch.long)
        if rows := getattr(cache, "rows", None):
            examples, starts, lengths = torch.tensor(rows).T
            return cls(examples, torch.where(offsets < lengths[:, None], starts[:, None] + offsets, -1), none)
        past = cache.get_seq_length() if cache is not None else 0
        real = torch.ones(batch, past + queries, dtype=torch.bool) if mask is None else mask.bool().cpu()
        positions = torch.where(real, real.cumsum(1) - 1, -1)[:, past : past + queries]
        return cls(torch.arange(batch), positions, real.int().argmax(1))

    def select(self, wanted: Positions) -> torch.Tensor:
        """(batch, queries): which are asked for."""
        real = self.positions >= 0
        if wanted is None:
            return real
        if callable(wanted):
            return real & wanted(self.examples[:, None].expand_as(self.positions), self.positions)
        rows = zip(self.examples.tolist(), self.positions.tolist(), strict=True)
        chosen = [[position in own for position in row] for example, row in rows for own in [set(wanted[example])]]
        return real & torch.tensor(chosen)
