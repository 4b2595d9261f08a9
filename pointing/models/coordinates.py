"""A vocabulary in which each coordinate is one token."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pointing.example import Size
from pointing.traces import Point


def coordinate_pieces(bins: int, suffixes: Sequence[str]) -> list[list[str]]:
    """The text of the x tokens and of the y tokens: each bin's centre in percent, and the suffix of its axis."""
    return [[f"{100 * (index + 0.5) / bins:.1f}{suffix}" for index in range(bins)] for suffix in suffixes]


@dataclass(frozen=True, eq=False)
class CoordinateTokens:
    ids: np.ndarray
    """(2, bins): the token of each x bin, and of each y bin."""

    @classmethod
    def of(cls, tokenizer: Any, bins: int, suffixes: Sequence[str]) -> "CoordinateTokens":
        return cls(np.array([tokenizer.convert_tokens_to_ids(pieces) for pieces in coordinate_pieces(bins, suffixes)]))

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
