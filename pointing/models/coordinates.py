"""A vocabulary in which each coordinate is one token, and how it is added to any model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tokenizers import AddedToken

from pointing.example import Size
from pointing.traces import Point, TraceFormat

_SAVED_AS = "pointing_coordinates"
"""The key in `tokenizer_config.json` of the number of bins and of the suffixes."""
_FREQUENCIES = 16
_SHARED_PART = 0.7
"""The norm of the direction that all tokens of one kind share. Their own part has the norm 1."""
_INPUT_GAIN, _OUTPUT_GAIN = 10, 0.3
"""The norms of new rows, relative to the existing ones. A large embedding outlasts the first layers' additions."""


def coordinate_pieces(bins: int, suffixes: Sequence[str]) -> list[list[str]]:
    """The text of the x tokens and of the y tokens: each bin's centre in percent, and the suffix of its axis."""
    return [[f"{100 * (index + 0.5) / bins:.1f}{suffix}" for index in range(bins)] for suffix in suffixes]


def fourier_features(count: int, frequencies: int, half_cycles: float) -> torch.Tensor:
    """(count, 2 * frequencies): sines and cosines of `count` even positions, which make up to `half_cycles`."""
    angles = (torch.arange(count)[:, None] + 0.5) / count
    angles = angles * (math.pi * torch.logspace(-1, math.log2(half_cycles), frequencies, base=2))
    return torch.cat([angles.sin(), angles.cos()], dim=1)


@dataclass(frozen=True, eq=False)
class CoordinateTokens:
    ids: np.ndarray
    """(2, bins): the token of each x bin, and of each y bin."""
    suffixes: tuple[str, ...]

    @classmethod
    def of(cls, tokenizer: Any, bins: int, suffixes: Sequence[str]) -> "CoordinateTokens":
        ids = [tokenizer.convert_tokens_to_ids(pieces) for pieces in coordinate_pieces(bins, suffixes)]
        return cls(np.array(ids), tuple(suffixes))

    @classmethod
    def added_to(cls, tokenizer: Any) -> "CoordinateTokens | None":
        """The tokens that `add_coordinate_tokens` gave this tokenizer, if it did."""
        saved = tokenizer.init_kwargs.get(_SAVED_AS)
        return cls.of(tokenizer, saved["bins"], saved["suffixes"]) if saved else None

    @property
    def bins(self) -> int:
        return self.ids.shape[1]

    def bins_of(self, x: float, y: float, size: Size) -> tuple[int, int]:
        """The x bin and the y bin of a position in an image of `size`."""
        across, down = (
            min(max(int(position * self.bins / side), 0), self.bins - 1)
            for position, side in zip((x, y), size, strict=True)
        )
        return across, down

    def snap(self, point: Point, size: Size) -> Point:
        """`point` at the centre of its bins, to the tenth of a percent that its tokens state."""
        x, y = (round(100 * (index + 0.5) / self.bins, 1) / 100 for index in self.bins_of(point.x, point.y, size))
        return replace(point, x=x * size[0], y=y * size[1])


def trace_pieces(trace: TraceFormat, bins: int, count_to: int) -> tuple[list[str], list[str]]:
    """The texts that are to be one token each: the coordinates, and the running indices up to `count_to`."""
    x_pieces, y_pieces = coordinate_pieces(bins, trace.coordinate_suffixes)
    indices = [piece for number in range(count_to + 1) for piece in trace.index_pieces(number)]
    return [*x_pieces, *y_pieces], [trace.index_pieces(1)[0].removeprefix(", "), *indices]


def add_coordinate_tokens(tokenizer: Any, trace: TraceFormat, bins: int, count_to: int) -> None:
    """Add the tokens, so that a numbered point takes three. Their texts are ordinary, so any decoder writes them."""
    coordinates, indices = trace_pieces(trace, bins, count_to)
    tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in [*coordinates, *indices]])
    tokenizer.init_kwargs[_SAVED_AS] = {"bins": bins, "suffixes": list(trace.coordinate_suffixes)}


@torch.no_grad()
def initialize_new_tokens(model: Any, coordinates: CoordinateTokens, new_ids: range) -> None:
    """Start the coordinates from Fourier features, so that near positions begin alike, and other new tokens at random.

    The model's embeddings and head must already have the rows.
    """
    embeddings, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    width = embeddings.shape[1]
    frequencies = min(_FREQUENCIES, width // 5)
    features = fourier_features(coordinates.bins, frequencies, coordinates.bins / 2) / math.sqrt(frequencies)
    directions = torch.linalg.qr(torch.randn(width, 4 * frequencies + 3)).Q.T
    shared, axes = _SHARED_PART * directions[:3], directions[3:].chunk(2)
    groups = [(list(new_ids), torch.randn(len(new_ids), width) / math.sqrt(width) + shared[2])]
    groups += [(ids.tolist(), features @ axes[axis] + shared[axis]) for axis, ids in enumerate(coordinates.ids)]
    for weight, gain in [(head, 1)] if head is embeddings else [(embeddings, _INPUT_GAIN), (head, _OUTPUT_GAIN)]:
        known = weight[: new_ids.start].float()
        mean, norm = known.mean(0), known.norm(dim=1).mean()
        for ids, rows in groups:
            weight[ids] = (mean + gain * norm * rows).to(weight.dtype)
