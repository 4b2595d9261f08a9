"""Placement of non-overlapping objects on a canvas. Centres are (x, y) in pixels."""

import itertools
import math
from functools import cache, lru_cache

import numpy as np

from pointing.example import Size

Centre = tuple[float, float]

_MAX_ATTEMPTS = 1000
# Random sequential placement jams at about 55% coverage of the canvas, and slows down well before that.
_MAX_COVERAGE = 0.43
_MAX_DENSE_CELLS_PER_OBJECT = 3
"""Limits the size of the sub-grid that a dense scene uses."""


def place_on_grid(rng: np.random.Generator, count: int, canvas: Size, cells: int, dense: bool = False) -> list[Centre]:
    """Return the centres of `count` distinct cells of a `cells` x `cells` grid, or of a small sub-grid if `dense`."""
    columns, rows, left, top = cells, cells, 0, 0
    if dense:
        sides = list(itertools.product(range(1, cells + 1), repeat=2))
        candidates = [pair for pair in sides if count <= math.prod(pair) <= max(1, _MAX_DENSE_CELLS_PER_OBJECT * count)]
        columns, rows = candidates[rng.integers(len(candidates))]
        left, top = rng.integers([cells - columns + 1, cells - rows + 1]).tolist()
    cell_width, cell_height = canvas[0] / cells, canvas[1] / cells
    chosen = rng.permutation(columns * rows)[:count].tolist()
    return [
        ((left + index % columns + 0.5) * cell_width, (top + index // columns + 0.5) * cell_height) for index in chosen
    ]


def free_capacity(canvas: Size, size: int, spacing: int = 0) -> int:
    """Return the largest number of objects that `place_freely` can place quickly."""
    min_distance = max(size, spacing)
    if min(canvas) < 3 * min_distance:
        if min(canvas) < size:
            return 0
        # Wherever the earlier objects were placed, each blocks at most one of this many positions.
        return math.prod(1 + (side - size) // (2 * min_distance) for side in canvas)
    area = math.prod(side - size + min_distance for side in canvas)
    return int(_MAX_COVERAGE * area / max(size**2, math.pi / 4 * spacing**2))


def place_freely(rng: np.random.Generator, count: int, canvas: Size, size: int, spacing: int = 0) -> list[Centre]:
    """Sample `count` centres uniformly, such that every object lies entirely on the canvas.

    Any two centres are at least `size` apart along x or y, and at least `spacing` apart in Euclidean distance.
    """
    exclusion, num_positions = _exclusion_mask(size, spacing), np.array(canvas) - size + 1
    mask_side = len(exclusion)
    for _ in range(_MAX_ATTEMPTS):
        blocked = np.zeros(num_positions + mask_side, dtype=bool)
        centres: list[Centre] = []
        for left, top in rng.integers(num_positions, size=(30 * count, 2)).tolist():
            if len(centres) < count and not blocked[left + mask_side // 2, top + mask_side // 2]:
                blocked[left : left + mask_side, top : top + mask_side] |= exclusion
                centres.append((left + size / 2, top + size / 2))
        if len(centres) == count:
            return centres
    raise ValueError(f"{count} objects of {size} px do not fit on {canvas[0]}x{canvas[1]} px")


def place_densely(
    rng: np.random.Generator, count: int, canvas: Size, size: int, spacing: int = 0, max_aspect: float = 1
) -> list[Centre]:
    """Like `place_freely`, but within a random region of the canvas that is just large enough.

    The region is up to `max_aspect` times as wide as it is tall, or as tall as it is wide, where the canvas allows.
    """
    aspect = max_aspect ** round(rng.uniform(-1, 1), 1) if max_aspect > 1 else 1
    region = _smallest_region(count, canvas, size, spacing, aspect)
    left, top = rng.integers(np.subtract(canvas, region) + 1).tolist()
    return [(left + x, top + y) for x, y in place_freely(rng, count, region, size, spacing)]


@lru_cache(maxsize=4096)
def _smallest_region(count: int, canvas: Size, size: int, spacing: int, aspect: float) -> Size:
    regions = (
        (min(round(side * max(aspect, 1)), canvas[0]), min(round(side / min(aspect, 1)), canvas[1]))
        for side in range(size, max(canvas))
    )
    return next((region for region in regions if free_capacity(region, size, spacing) >= count), canvas)


@cache
def _exclusion_mask(size: int, spacing: int) -> np.ndarray:
    """Return a mask, centred on an object, of the offsets at which no other object may be placed."""
    offsets = np.abs(np.arange(1 - max(size, spacing), max(size, spacing)))
    return (np.maximum.outer(offsets, offsets) < size) | (np.hypot.outer(offsets, offsets) < spacing)
