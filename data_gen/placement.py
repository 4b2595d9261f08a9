"""Where objects go on a canvas. Centres are (x, y) in pixels, and no two objects overlap."""

import itertools
import math
from functools import cache

import numpy as np

from pointing.example import Size

Centre = tuple[float, float]

_ATTEMPTS = 1000
# Placing objects at random jams when they cover about 55% of the canvas, and slows down well before.
_MAX_COVERAGE = 0.43
_DENSE_CELLS = 3
"""The most cells for each object in the part of a grid that a dense scene takes."""


def place_on_grid(rng: np.random.Generator, count: int, canvas: Size, cells: int, dense: bool = False) -> list[Centre]:
    """The centres of `count` different cells of a `cells` x `cells` grid or, if `dense`, of a small part of it."""
    columns, rows, left, top = cells, cells, 0, 0
    if dense:
        sides = list(itertools.product(range(1, cells + 1), repeat=2))
        snug = [pair for pair in sides if count <= math.prod(pair) <= max(1, _DENSE_CELLS * count)]
        columns, rows = snug[rng.integers(len(snug))]
        left, top = rng.integers([cells - columns + 1, cells - rows + 1]).tolist()
    across, down = canvas[0] / cells, canvas[1] / cells
    chosen = rng.permutation(columns * rows)[:count].tolist()
    return [((left + index % columns + 0.5) * across, (top + index // columns + 0.5) * down) for index in chosen]


def free_capacity(canvas: Size, size: int, spacing: int = 0) -> int:
    """The most objects that `place_freely` fits quickly."""
    reach = max(size, spacing)
    if min(canvas) < 3 * reach:
        # However badly the earlier objects fall, each blocks at most one of this many places.
        return 0 if min(canvas) < size else math.prod(1 + (side - size) // (2 * reach) for side in canvas)
    room = math.prod(side - size + reach for side in canvas)
    return int(_MAX_COVERAGE * room / max(size**2, math.pi / 4 * spacing**2))


def place_freely(rng: np.random.Generator, count: int, canvas: Size, size: int, spacing: int = 0) -> list[Centre]:
    """Uniform places wholly on the canvas, at least `size` apart across or down, and `spacing` in a straight line."""
    forbidden, room = _forbidden(size, spacing), np.array(canvas) - size + 1
    side = len(forbidden)
    for _ in range(_ATTEMPTS):
        taken = np.zeros(room + side, dtype=bool)
        centres: list[Centre] = []
        for left, top in rng.integers(room, size=(30 * count, 2)).tolist():
            if len(centres) < count and not taken[left + side // 2, top + side // 2]:
                taken[left : left + side, top : top + side] |= forbidden
                centres.append((left + size / 2, top + size / 2))
        if len(centres) == count:
            return centres
    raise ValueError(f"{count} objects of {size} px do not fit on {canvas[0]}x{canvas[1]} px")


def place_densely(rng: np.random.Generator, count: int, canvas: Size, size: int, spacing: int = 0) -> list[Centre]:
    """As `place_freely`, within a part of the canvas that has just enough room."""
    parts = ((min(side, canvas[0]), min(side, canvas[1])) for side in range(size, max(canvas)))
    part = next((part for part in parts if free_capacity(part, size, spacing) >= count), canvas)
    left, top = rng.integers(np.subtract(canvas, part) + 1).tolist()
    return [(left + x, top + y) for x, y in place_freely(rng, count, part, size, spacing)]


@cache
def _forbidden(size: int, spacing: int) -> np.ndarray:
    """The offsets from an object, which is at the middle, at which no other may be."""
    offsets = np.abs(np.arange(1 - max(size, spacing), max(size, spacing)))
    return (np.maximum.outer(offsets, offsets) < size) | (np.hypot.outer(offsets, offsets) < spacing)
