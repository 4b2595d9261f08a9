"""Which rows each step trains on. It depends on the seed and the global batch, and not on the number of ranks."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from pointing.config import Settings
from pointing.errors import UserError

_MAX_TEXT_ROWS = 100_000


class Stage(Settings):
    """An early `share` of the steps, on rows with at most `objects` objects. `text_only` fills it with text replay."""

    share: float = Field(gt=0, lt=1)
    objects: int = Field(ge=0)
    text_only: bool = False


@dataclass(frozen=True)
class Schedule:
    """Rows of the training split are numbered first, and rows of text replay after them."""

    image_rows: int
    steps: int
    images_per_step: int
    texts_per_step: int
    seed: int
    curriculum: tuple[Stage, ...] = ()

    @property
    def text_rows(self) -> int:
        return min(self.steps * self.texts_per_step, _MAX_TEXT_ROWS)

    def order(self, objects: np.ndarray | None = None) -> np.ndarray:
        """(steps, global batch) row numbers. A curriculum needs the number of `objects` in each row."""
        rng, rows = np.random.default_rng(self.seed), np.arange(self.image_rows + self.text_rows)
        stages = []
        for stage in self.curriculum:
            assert objects is not None
            texts = self.texts_per_step + self.images_per_step * stage.text_only
            stages.append(self._batches(rng, rows[objects <= stage.objects], int(stage.share * self.steps), texts))
        return np.vstack([*stages, self._batches(rng, rows, self.steps - sum(map(len, stages)), self.texts_per_step)])

    def _batches(self, rng: np.random.Generator, rows: np.ndarray, steps: int, texts: int) -> np.ndarray:
        numbers = self.images_per_step + self.texts_per_step - texts, texts
        pools = rows[rows < self.image_rows], rows[rows >= self.image_rows]
        parts = [_passes(rng, pool, steps * n).reshape(steps, n) for pool, n in zip(pools, numbers, strict=True)]
        # Text is spread through the batch, so that ranks get like shares of it.
        places = np.concatenate([np.linspace(0, 1, n, endpoint=False) for n in numbers])
        return np.hstack(parts)[:, places.argsort(kind="stable")]


def _passes(rng: np.random.Generator, rows: np.ndarray, needed: int) -> np.ndarray:
    """Each pass over the rows is shuffled anew."""
    if not needed:
        return rows[:0]
    if not len(rows):
        raise UserError("no training row has few enough objects for a stage of the curriculum; set --curriculum null")
    return np.concatenate([rng.permutation(rows) for _ in range(math.ceil(needed / len(rows)))])[:needed]


def epoch_numbers(order: np.ndarray) -> np.ndarray:
    """For each entry of `order`, how many times its row has been drawn before."""
    rows = order.ravel()
    by_row = rows.argsort(kind="stable")
    epochs = np.empty_like(rows)
    epochs[by_row] = np.arange(len(rows)) - np.searchsorted(rows[by_row], rows[by_row])
    return epochs.reshape(order.shape)
