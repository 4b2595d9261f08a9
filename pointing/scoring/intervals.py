"""Prediction intervals for a photo's count and for a total, calibrated on held-out photos.

An error is measured in units of `spread(count)`, since more objects give more chances to err.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its submodules load on first use.
from pydantic import Field, NonNegativeFloat

from pointing.config import Settings

COVERAGE = 0.9
MIN_PHOTOS = 9
"""With fewer, even the largest error that was seen does not cover nine new photos in ten."""
_MAX_CORRELATION = 0.8
_FOLDER_PHOTOS = 10
"""The held-out photos are taken to come in correlated groups of this many."""

Interval = tuple[int, int]


def spread(count: int) -> float:
    return math.sqrt(count + 1)


@dataclass(frozen=True)
class CountSum:
    """What the interval of a total needs to know of the counts in it."""

    photos: int = 0
    total: int = 0
    spreads: float = 0

    def plus(self, count: int) -> "CountSum":
        return CountSum(self.photos + 1, self.total + count, self.spreads + spread(count))


class CountErrors(Settings):
    """One label's errors, true minus predicted, on the held-out photos."""

    photos: int = Field(ge=MIN_PHOTOS)
    quantile: NonNegativeFloat
    """The split-conformal quantile of the absolute errors."""
    mean: float
    deviation: NonNegativeFloat
    correlation: float = Field(ge=0, le=_MAX_CORRELATION)
    """Between photos that are next to each other in the dataset. It stands for that within a folder."""

    @classmethod
    def fit(cls, pairs: Sequence[tuple[int, int]]) -> "CountErrors | None":
        """From each photo's predicted and true count, in the order of the dataset. None if there are too few."""
        if len(pairs) < MIN_PHOTOS:
            return None
        errors = np.array([(true - predicted) / spread(predicted) for predicted, true in pairs])
        rank, centred = math.ceil(round((len(errors) + 1) * COVERAGE, 6)), errors - errors.mean()
        correlation = centred[1:] @ centred[:-1] / (centred @ centred + 1e-9)
        # A sample's autocorrelation is too low by about this much.
        correlation += (1 + 4 * correlation) / len(errors)
        return cls(
            photos=len(errors),
            quantile=np.sort(np.abs(errors))[rank - 1],
            mean=round(errors.mean(), 4),
            deviation=round(errors.std(ddof=1), 4),
            correlation=round(correlation.clip(0, _MAX_CORRELATION), 3),
        )

    def interval(self, count: int) -> Interval:
        """The true counts whose error would be within the quantile, with both ends included."""
        reach = math.floor(self.quantile * spread(count) + 1e-9)
        return max(0, count - reach), count + reach

    def total_interval(self, counts: CountSum) -> Interval:
        """A Student's t interval for a sum, which is centred on the sum less its expected bias.

        Independent errors average out over many photos. Two parts do not: what photos of one folder have in common,
        and the error of the estimated bias.
        """
        if counts.photos == 1:
            return self.interval(counts.total)
        independent = max(2, self.photos / (1 + (_FOLDER_PHOTOS - 1) * self.correlation))
        shared = self.correlation + 1 / independent
        variance = (1 - self.correlation) * (counts.total + counts.photos) + shared * counts.spreads**2
        reach = scipy.special.stdtrit(independent - 1, (1 + COVERAGE) / 2) * self.deviation * math.sqrt(variance)
        centre = counts.total + self.mean * counts.spreads
        return max(0, round(centre - reach)), max(0, round(centre + reach))
