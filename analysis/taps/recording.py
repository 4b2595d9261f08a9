"""How tapped activations are selected, labelled with their example and token position, and stored."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad

Positions = Sequence[Sequence[int]] | Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None
"""The tokens to tap: positions for each example, a predicate on (examples, positions) tensors, or None for all.

An example is identified by its index in the batch, or among the requests of `Pointer.stream`. Positions count the
example's tokens from 0 and ignore padding.
"""


@dataclass(frozen=True)
class Rows:
    """Identifies the token behind each row of a tapped tensor. Edit functions receive it as their second argument.

    Attributes:
        layer: The index of the decoder layer.
        examples: The example index of each row, with shape (rows,).
        positions: The token position of each row within its example, with shape (rows,).

    Example:
        >>> def zero_first_example(values, rows):
        ...     values[rows.examples == 0] = 0
        ...     return values
    """

    layer: int
    examples: torch.Tensor
    positions: torch.Tensor

    def indices(self) -> list[tuple[int, int]]:
        """Return the (example, position) of each row."""
        return list(zip(self.examples.tolist(), self.positions.tolist(), strict=True))


@dataclass(frozen=True)
class ForwardStep:
    """The layout of one forward pass through the decoder. `positions` is (batch, queries), with -1 for padding."""

    examples: torch.Tensor
    positions: torch.Tensor
    left_padding: torch.Tensor

    @classmethod
    def from_inputs(
        cls, batch_size: int, num_queries: int, cache: Any, padding_mask: torch.Tensor | None
    ) -> "ForwardStep":
        """Infer the layout from the (batch, tokens) padding mask, or from the `rows` of Pointing's own KV cache."""
        offsets, no_padding = torch.arange(num_queries), torch.zeros(batch_size, dtype=torch.long)
        if rows := getattr(cache, "rows", None):
            examples, starts, lengths = torch.tensor(rows).T
            return cls(examples, torch.where(offsets < lengths[:, None], starts[:, None] + offsets, -1), no_padding)
        past_length = cache.get_seq_length() if cache is not None else 0
        if padding_mask is None:
            padding_mask = torch.ones(batch_size, past_length + num_queries)
        is_token = padding_mask.bool().cpu()
        positions = torch.where(is_token, is_token.cumsum(1) - 1, -1)[:, past_length : past_length + num_queries]
        return cls(torch.arange(batch_size), positions, is_token.int().argmax(1))

    def select(self, selection: Positions) -> torch.Tensor:
        """Return a boolean (batch, queries) mask of the selected tokens."""
        is_token = self.positions >= 0
        if selection is None:
            return is_token
        if callable(selection):
            return is_token & selection(self.examples[:, None].expand_as(self.positions), self.positions)
        selected = []
        for example, positions in zip(self.examples.tolist(), self.positions.tolist(), strict=True):
            requested = set(selection[example])
            selected.append([position in requested for position in positions])
        return is_token & torch.tensor(selected)


class Recording:
    """The activations collected by `Tap.record`, as float32 tensors on the CPU.

    `recording[example]` has shape (layers, positions, ...), with layers and positions in ascending order. Attention
    that was recorded during generation is padded with zeros to its longest row.

    Example:
        >>> with Tap(pointer) as tap:
        ...     states = tap.record("residual", layers=[1])
        ...     pointer.predict(["scene.png"])
        >>> states[0].shape  # (layers, positions, width)
    """

    def __init__(self) -> None:
        self._values: defaultdict[int, defaultdict[int, dict[int, torch.Tensor]]] = defaultdict(
            lambda: defaultdict(dict)
        )

    def add(self, values: torch.Tensor, rows: Rows) -> None:
        for (example, position), value in zip(rows.indices(), values.detach().float().cpu(), strict=True):
            self._values[example][rows.layer][position] = value

    def positions(self, example: int) -> list[int]:
        """Return the token positions that were recorded for an example, in ascending order."""
        return sorted(next(iter(self._layers(example).values())))

    def __getitem__(self, example: int) -> torch.Tensor:
        layers = self._layers(example)
        values = [layers[layer][position] for layer in sorted(layers) for position in sorted(layers[layer])]
        if len({value.shape for value in values}) > 1:
            longest = max(value.shape[-1] for value in values)
            values = [pad(value, (0, longest - value.shape[-1])) for value in values]
        return torch.stack(values).unflatten(0, (len(layers), -1))

    def _layers(self, example: int) -> dict[int, dict[int, torch.Tensor]]:
        if example not in self._values:
            raise KeyError(f"nothing was recorded for example {example}: did it reach the requested positions?")
        return self._values[example]
