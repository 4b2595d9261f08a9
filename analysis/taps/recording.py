"""What a tap has kept."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad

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


class Recording:
    """Float32 tensors on the CPU. `recording[example]` is (layers, positions, ...), both in rising order.

    Attention that was recorded during generation is padded with zeros to its longest row.
    """

    def __init__(self) -> None:
        self._kept: defaultdict[int, defaultdict[int, dict[int, torch.Tensor]]] = defaultdict(lambda: defaultdict(dict))

    def add(self, values: torch.Tensor, rows: Rows) -> None:
        for (example, position), value in zip(rows.places(), values.detach().float().cpu(), strict=True):
            self._kept[example][rows.layer][position] = value

    def positions(self, example: int) -> list[int]:
        return sorted(next(iter(self._layers(example).values())))

    def __getitem__(self, example: int) -> torch.Tensor:
        layers = self._layers(example)
        values = [layers[layer][position] for layer in sorted(layers) for position in sorted(layers[layer])]
        if len({value.shape for value in values}) > 1:
            longest = max(value.shape[-1] for value in values)
            values = [pad(value, (0, longest - value.shape[-1])) for value in values]
        return torch.stack(values).unflatten(0, (len(layers), -1))

    def _layers(self, example: int) -> dict[int, dict[int, torch.Tensor]]:
        if example not in self._kept:
            raise KeyError(f"nothing was recorded for example {example}: did it reach the positions asked for?")
        return self._kept[example]
