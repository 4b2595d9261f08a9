"""What a tap has kept."""

from collections import defaultdict

import torch
from torch.nn.functional import pad

from analysis.taps.rows import Rows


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
