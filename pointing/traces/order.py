"""The order in which a trace visits its points."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from pointing.traces.format import Point

Order = Literal["xy", "raster", "columns", "shuffled"]


def in_order(points: Sequence[Point], order: Order, rng: np.random.Generator, column_width: float = 1.0) -> list[Point]:
    """`xy` is the binding paper's: by x, and then by y. `raster` is by y and then x, as image tokens lie.

    `columns` goes down each column of `column_width` pixels in turn. Unlike `xy`, it does not swap two distant points
    when one of them moves by a pixel, unless that crosses into another column.
    """
    if order == "shuffled":
        return [points[at] for at in rng.permutation(len(points))]
    if order == "columns":
        return sorted(points, key=lambda point: (point.x // column_width, point.y, point.x))
    return sorted(points, key=lambda point: (point.x, point.y) if order == "xy" else (point.y, point.x))
