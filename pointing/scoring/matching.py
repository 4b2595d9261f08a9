"""Which point is on which object."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from pointing.example import Box, SceneObject, Size
from pointing.traces import Point

RADIUS = 0.05
"""How near a point must be to an object without a box, as a share of the image's longer side."""
_ROUNDING = 0.001
"""Traces give coordinates to a thousandth of the image, so a box is widened by as much."""


def match_points(points: Sequence[Point], objects: Sequence[SceneObject], size: Size) -> list[tuple[int, int]]:
    """One-to-one (point, object) pairs: as many hits as possible, and among those the nearest.

    A point hits an object when it is inside its box or, if it has no box with an area, within `RADIUS` of its centre.
    """
    if not points or not objects:
        return []
    places = np.array([(point.x, point.y) for point in points])[:, None]
    distance = np.linalg.norm(places - np.array([(item.x, item.y) for item in objects]), axis=-1) / max(size)
    boxes = np.array([_box(item) for item in objects])
    margin = _ROUNDING * max(size)
    inside = ((places >= boxes[:, :2] - margin) & (places <= boxes[:, 2:] + margin)).all(-1)
    hits = np.where((boxes[:, 2:] > boxes[:, :2]).all(-1), inside, distance <= RADIUS)
    # A hit is worth more than any sum of distances, so one more hit always wins.
    worth = np.where(hits, 1 + len(objects) * distance.max(where=hits, initial=0) - distance, 0)
    pairs = zip(*linear_sum_assignment(worth, maximize=True), strict=True)
    return [(int(point), int(item)) for point, item in pairs if hits[point, item]]


def _box(item: SceneObject) -> Box:
    return item.box or (item.x, item.y, item.x, item.y)
