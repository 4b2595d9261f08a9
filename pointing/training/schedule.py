"""Which rows each step trains on. It depends on the seed and the global batch, and not on the number of ranks."""

import math
from dataclasses import dataclass

import numpy as np

_MOST_TEXT_ROWS = 100_000


@dataclass(frozen=True)
class Schedule:
    """Rows of the training split come first in the store, and rows of text replay after them."""

    image_rows: int
    steps: int
    images_per_step: int
    texts_per_step: int
    seed: int

    @property
    def text_rows(self) -> int:
        return min(self.steps * self.texts_per_step, _MOST_TEXT_ROWS)

    def order(self) -> np.ndarray:
        """(steps, global batch) row numbers. Each pass over the data is shuffled anew."""
        rng = np.random.default_rng(self.seed)
        images = _passes(rng, self.image_rows, self.steps * self.images_per_step)
        texts = self.image_rows + _passes(rng, self.text_rows, self.steps * self.texts_per_step)
        batches = np.hstack([images.reshape(self.steps, -1), texts.reshape(self.steps, -1)])
        # Text is spread through the batch, so that ranks get like shares of it.
        places = np.concatenate(
            [np.linspace(0, 1, n, endpoint=False) for n in (self.images_per_step, self.texts_per_step)]
        )
        return batches[:, places.argsort(kind="stable")]


def _passes(rng: np.random.Generator, rows: int, needed: int) -> np.ndarray:
    if not needed:
        return np.empty(0, dtype=np.int64)
    return np.concatenate([rng.permutation(rows) for _ in range(math.ceil(needed / rows))])[:needed]
