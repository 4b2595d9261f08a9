"""Prediction intervals for a photo's count and for a total, calibrated on held-out photos.

An error is measured in units of `spread(count)`, since more objects give more chances to err. Photos that are
predicted to be empty are calibrated apart, or a rare label's many right zeros would hide its errors on the others.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its submodules load on first use.
from pydantic import Field, NonNegativeFloat

from pointing.config import Settings

COVERAGE = 0.9
MIN_PHOTOS = 9
"""With fewer, even the largest error that was seen does not cover nine new photos in ten."""
_CORRELATION_RANGE = 0.3, 0.8
"""Held-out photos may be too scattered to show what a folder's photos share. Three public sets show 0.2 to 0.4."""
_FOLDER_PHOTOS = 10
"""The held-out photos are taken to come in correlated groups of this many."""

Interval = tuple[int, int]
Pairs = Sequence[tuple[int, int]]
"""Each photo's predicted and true count, in the order of the dataset."""


def spread(count: int) -> float:
    return math.sqrt(count + 1)


@dataclass(frozen=True)
class CountSum:
    """What the interval of a total needs to know of the counts in it. `spreads` are those of the counts above 0."""

    photos: int = 0
    total: int = 0
    empty: int = 0
    spreads: float = 0

    def plus(self, count: int) -> "CountSum":
        spreads = self.spreads + (spread(count) if count else 0)
        return CountSum(self.photos + 1, self.total + count, self.empty + (not count), spreads)


class Errors(Settings):
    """The errors, true minus predicted, on a group of held-out photos."""

    photos: int = Field(ge=MIN_PHOTOS)
    quantile: NonNegativeFloat
    """The split-conformal quantile of the absolute errors."""
    mean: float
    deviation: NonNegativeFloat

    @classmethod
    def of(cls, pairs: Pairs) -> "Errors":
        errors, rank = _scaled_errors(pairs), math.ceil(round((len(pairs) + 1) * COVERAGE, 6))
        mean, deviation = round(errors.mean(), 4), round(errors.std(ddof=1), 4)
        return cls(photos=len(pairs), quantile=np.sort(np.abs(errors))[rank - 1], mean=mean, deviation=deviation)


class CountErrors(Settings):
    """One label's errors on the photos that were predicted to be empty, and on the others."""

    empty: Errors
    occupied: Errors
    correlation: float = Field(ge=0, lt=1)
    """Between photos that are next to each other in the dataset. It stands for that within a folder."""

    def interval(self, count: int) -> Interval:
        """The true counts whose error would be within the quantile, with both ends included."""
        reach = math.floor((self.occupied if count else self.empty).quantile * spread(count) + 1e-9)
        return max(0, count - reach), count + reach

    def total_interval(self, counts: CountSum) -> Interval:
        """A Student's t interval for a sum, which is centred on the sum less its expected bias.

        Independent errors average out over many photos. Two parts do not: what photos of one folder have in common,
        and the error of the estimated bias.
        """
        if counts.photos == 1:
            return self.interval(counts.total)
        centre, reaches = float(counts.total), []
        for errors, spreads, squares in (
            (self.empty, counts.empty, counts.empty),
            (self.occupied, counts.spreads, counts.total + counts.photos - counts.empty),
        ):
            independent = errors.photos / (1 + (_FOLDER_PHOTOS - 1) * self.correlation)
            variance = (1 - self.correlation) * squares + (self.correlation + 1 / independent) * spreads**2
            centre += errors.mean * spreads
            quantile = scipy.special.stdtrit(errors.photos - 1, (1 + COVERAGE) / 2)
            reaches.append(quantile * errors.deviation * math.sqrt(variance))
        return max(0, round(centre - math.hypot(*reaches))), max(0, round(centre + math.hypot(*reaches)))


def fit_count_errors(by_label: Mapping[str, Pairs]) -> dict[str, CountErrors]:
    """The errors of each label that has enough photos.

    A group that is too small borrows the same group of every label or, failing that, all of the label's own photos.
    """

    def having(pairs: Pairs, is_empty: bool) -> Pairs:
        return [pair for pair in pairs if (pair[0] == 0) == is_empty]

    everything = [pair for pairs in by_label.values() for pair in pairs]
    pooled = {is_empty: having(everything, is_empty) for is_empty in (True, False)}

    def group(own: Pairs, is_empty: bool) -> Errors:
        choices = having(own, is_empty), pooled[is_empty]
        return Errors.of(next((pairs for pairs in choices if len(pairs) >= MIN_PHOTOS), own))

    return {
        label: CountErrors(empty=group(pairs, True), occupied=group(pairs, False), correlation=_correlation(pairs))
        for label, pairs in by_label.items()
        if len(pairs) >= MIN_PHOTOS
    }


def _scaled_errors(pairs: Pairs) -> np.ndarray:
    return np.array([(true - predicted) / spread(predicted) for predicted, true in pairs])


def _correlation(pairs: Pairs) -> float:
    centred = (errors := _scaled_errors(pairs)) - errors.mean()
    correlation = centred[1:] @ centred[:-1] / (centred @ centred + 1e-9)
    # A sample's autocorrelation is too low by about this much.
    return round(float(np.clip(correlation + (1 + 4 * correlation) / len(pairs), *_CORRELATION_RANGE)), 3)
