"""The order in which a trace visits its points."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from pointing.traces.format import Point

Order = Literal["xy", "raster", "shuffled"]


def in_order(points: Sequence[Point], order: Order, rng: np.random.Generator) -> list[Point]:
    """`xy` is the binding paper's: by x, and then by y. `raster` is by y and then x, as image tokens lie."""
    if order == "shuffled":
        return [points[at] for at in rng.permutation(len(points))]
    return sorted(points, key=lambda point: (point.x, point.y) if order == "xy" else (point.y, point.x))
