"""Choosing a confidence threshold from predictions on validation data."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from pointing.example import Example
from pointing.scoring.matching import HitRule, match_points
from pointing.traces import Point

DEFAULT_THRESHOLD = 0.25
THRESHOLDS = np.arange(0, 0.905, 0.01).round(2)

_COUNT_ERROR_WEIGHT = 0.5
_PRIOR = 5 * np.log((THRESHOLDS + 0.02) / (DEFAULT_THRESHOLD + 0.02)) ** 2
"""A log-normal prior, in objects. Halving a threshold changes the points about as much as doubling it."""


def choose_threshold(predictions: Sequence[tuple[Example, Sequence[Point]]], rule: HitRule) -> float:
    """The threshold that maximises point F1 minus half of the relative count error.

    The curve is smoothed, and the choice is pulled towards `DEFAULT_THRESHOLD` when there are few objects to go by.
    """
    hits, kept, errors = np.zeros((3, len(THRESHOLDS)))
    objects = sum(example.count for example, _ in predictions)
    for example, points in predictions:
        inside = (point for point in points if example.is_labelled_at(point.x, point.y))
        ranked = sorted(inside, key=lambda point: -(point.confidence or 0))
        counts = (np.array([point.confidence or 0 for point in ranked])[:, None] >= THRESHOLDS).sum(0)
        matched = {count: len(match_points(ranked[:count], example.route, example.size, rule)) for count in set(counts)}
        hits += [matched[count] for count in counts]
        kept += counts
        errors += np.abs(counts - example.count)
    if not objects:
        return DEFAULT_THRESHOLD
    quality = 2 * hits / (kept + objects) - _COUNT_ERROR_WEIGHT * errors / objects
    return float(THRESHOLDS[(gaussian_filter1d(quality, 2, mode="nearest") - _PRIOR / objects).argmax()])
