"""One-to-one matching of predicted points to objects."""

import itertools
import math
import numbers
from collections.abc import Iterable, Sequence

import numpy as np
import scipy  # Its submodules load on first use, so commands that score nothing start faster.

from pointing.config import Settings
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.example import Example, SceneObject, Size
from pointing.traces import Point

RADIUS = 0.05
"""The farthest that a point may be from an object without a box, by default, as a share of the image's longer side."""
_RADIUS_PER_SPACING = 0.75
_SPACING_ROWS = 1000
_GROUP_HITS = 1000
_ROUNDING = 0.001
"""Traces give coordinates to a thousandth of the image, so a box is widened by as much."""


class HitRule(Settings):
    """When a point hits an object. By default: inside its box or, with no box, within `RADIUS` of its centre."""

    radius: float | None = None
    """If set, a hit is within this many pixels of the centre, whether or not there is a box."""
    spacing_radius: float | None = None
    """For objects without a box, a tighter limit than `RADIUS`, in pixels."""

    @classmethod
    def for_dataset(cls, dataset: Dataset, radius: float | None = None) -> "HitRule":
        """The rule for a dataset. The spacing comes from one split, so that all splits are scored alike."""
        split = "train" if "train" in dataset.splits else dataset.splits[0]
        return cls.for_examples(() if dataset.is_generated else dataset.examples(split, images=False), radius)

    @classmethod
    def for_examples(cls, examples: Iterable[Example], radius: float | None = None) -> "HitRule":
        """The rule with this `radius` or, if it is None, with a radius that follows the spacing of unboxed objects."""
        if radius is not None:
            if not isinstance(radius, numbers.Real) or not 0 < radius < math.inf:
                raise UserError(f"radius must be a number of pixels above 0, not {radius!r}")
            return cls(radius=radius)
        distances = [
            distance
            for example in itertools.islice(examples, _SPACING_ROWS)
            if example.objects and not any(item.box for item in example.objects)
            for distance in neighbour_distances(example.objects)
        ]
        spacing = round(_RADIUS_PER_SPACING * float(np.median(distances)), 1) if distances else None
        return cls(spacing_radius=spacing or None)

    def radius_in(self, size: Size) -> float:
        return self.radius or min(RADIUS * max(size), self.spacing_radius or np.inf)

    def describe(self) -> str:
        if self.radius:
            return f"A point hits an object within {self.radius:g} px of its centre."
        reach = f"{RADIUS:.0%} of the image's longer side"
        reach = f"{self.spacing_radius:g} px (at most {reach})" if self.spacing_radius else reach
        return f"A point hits an object inside its box or, if it has no box, within {reach}."


DEFAULT_RULE = HitRule()


def neighbour_distances(objects: Sequence[SceneObject]) -> list[float]:
    """The distance from each distinct position to the nearest other one."""
    positions = list({(item.x, item.y) for item in objects})
    return scipy.spatial.KDTree(positions).query(positions, k=[2])[0].ravel().tolist() if len(positions) > 1 else []


def match_points(
    points: Sequence[Point], objects: Sequence[SceneObject], size: Size, rule: HitRule = DEFAULT_RULE
) -> list[tuple[int, int]]:
    """One-to-one (point, object) pairs: as many hits as possible, and among those the nearest."""
    if not points or not objects:
        return []
    places, centres = (np.array([(item.x, item.y) for item in group]) for group in (points, objects))
    boxes = np.array([item.box or (0, 0, 0, 0) for item in objects]).reshape(-1, 2, 2)
    boxed = ((boxes[:, 1] - boxes[:, 0]).min(-1) > 0) & (rule.radius is None)
    radius, margin = rule.radius_in(size), _ROUNDING * max(size)
    # Only nearby pairs are compared, so that thousands of points take linear time and memory.
    reach = np.where(boxed, np.abs(boxes - centres[:, None]).max((1, 2)) + margin, radius)
    near = scipy.spatial.KDTree(places).query_ball_point(centres, reach * (1 + 1e-9), p=np.inf)
    item = np.repeat(np.arange(len(objects)), [len(found) for found in near])
    point = np.fromiter(itertools.chain(*near), int)
    distance = np.linalg.norm(places[point] - centres[item], axis=-1)
    inside = ((places[point] >= boxes[item, 0] - margin) & (places[point] <= boxes[item, 1] + margin)).all(-1)
    hits = np.where(boxed[item], inside, distance <= radius)
    point, item, distance = point[hits], item[hits], distance[hits]
    groups = _independent_groups(point, item)
    return sorted(pair for group in groups for pair in _cheapest_pairs(point[group], item[group], distance[group]))


def _independent_groups(point: np.ndarray, item: np.ndarray) -> list[np.ndarray]:
    """Indices of the hits, in groups that share no point or object. The solver takes quadratic time in each."""
    if len(point) <= _GROUP_HITS:
        return [np.arange(len(point))] if len(point) else []
    nodes = point.max() + item.max() + 2
    graph = scipy.sparse.csr_array((np.ones(len(point)), (point, point.max() + 1 + item)), shape=(nodes, nodes))
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][point]
    order = components.argsort(kind="stable")
    starts = np.searchsorted(components[order], components[order][::_GROUP_HITS])
    return np.split(order, np.unique(starts)[1:])


def _cheapest_pairs(point: np.ndarray, item: np.ndarray, distance: np.ndarray) -> list[tuple[int, int]]:
    (points, rows), (items, columns) = (np.unique(axis, return_inverse=True) for axis in (point, item))
    # Each point may also take a column of its own, which costs more than any sum of distances: one more hit wins.
    unmatched = np.arange(len(points))
    costs = 1 + np.concatenate([distance, np.full(len(points), 1 + len(points) * distance.max())])
    cells = (
        np.concatenate([rows, unmatched]).astype(np.int32),
        np.concatenate([columns, len(items) + unmatched]).astype(np.int32),
    )
    pairs = zip(
        *scipy.sparse.csgraph.min_weight_full_bipartite_matching(scipy.sparse.csr_array((costs, cells))), strict=True
    )
    return [(int(points[row]), int(items[column])) for row, column in pairs if column < len(items)]
