"""Where objects go on a canvas. Centres are (x, y) in pixels, and no two objects overlap."""

import math
from functools import cache

import numpy as np

from pointing.example import Size

Centre = tuple[float, float]

_ATTEMPTS = 1000
# Placing objects at random jams when they cover about 55% of the canvas, and slows down well before.
_MAX_COVERAGE = 0.43


def place_on_grid(rng: np.random.Generator, count: int, canvas: Size, cells: int) -> list[Centre]:
    """The centres of `count` different cells of a `cells` x `cells` grid."""
    across, down = canvas[0] / cells, canvas[1] / cells
    chosen = rng.permutation(cells * cells)[:count].tolist()
    return [((index % cells + 0.5) * across, (index // cells + 0.5) * down) for index in chosen]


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


@cache
def _forbidden(size: int, spacing: int) -> np.ndarray:
    """The offsets from an object, which is at the middle, at which no other may be."""
    offsets = np.abs(np.arange(1 - max(size, spacing), max(size, spacing)))
    return (np.maximum.outer(offsets, offsets) < size) | (np.hypot.outer(offsets, offsets) < spacing)
