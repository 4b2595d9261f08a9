"""Where objects go on a square canvas. Centres are (x, y) in pixels, and no two objects overlap."""

import numpy as np

Centre = tuple[float, float]

_ATTEMPTS = 1000
# Placing squares at random jams when they cover about 56% of the canvas, and slows down well before.
_MAX_COVERAGE = 0.4


def place_on_grid(rng: np.random.Generator, count: int, canvas: int, cells: int) -> list[Centre]:
    """The centres of `count` different cells of a `cells` x `cells` grid."""
    cell = canvas / cells
    chosen = rng.permutation(cells * cells)[:count].tolist()
    return [((index % cells + 0.5) * cell, (index // cells + 0.5) * cell) for index in chosen]


def free_capacity(canvas: int, size: int) -> int:
    """The most objects that `place_freely` fits quickly."""
    return int(_MAX_COVERAGE * (canvas / size) ** 2) if canvas >= 3 * size else int(canvas >= size)


def place_freely(rng: np.random.Generator, count: int, canvas: int, size: int) -> list[Centre]:
    """Uniform places wholly on the canvas, at least `size` apart across or down."""
    for _ in range(_ATTEMPTS):
        corners: list[list[int]] = []
        for left, top in rng.integers(canvas - size + 1, size=(30 * count, 2)).tolist():
            if len(corners) == count:
                break
            if all(abs(left - x) >= size or abs(top - y) >= size for x, y in corners):
                corners.append([left, top])
        if len(corners) == count:
            return [(left + size / 2, top + size / 2) for left, top in corners]
    raise ValueError(f"{count} objects of {size} px do not fit on {canvas} px")
