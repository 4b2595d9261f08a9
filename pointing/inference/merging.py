"""Merging the replies about an image's tiles and views into one reply.

Every tile that covers a position has a vote on it. A vote counts less near the tile's edge, where objects are cut off.
The levels of a pyramid are taught different objects, so each votes by itself, and their results are then joined.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from pointing.errors import UserError
from pointing.example import Size
from pointing.inference.tiles import OVERLAP, Tile, Tiling
from pointing.traces import Canvas, Point, Trace, TraceFormat
from pointing.traces.format import positions_of
from pointing.traces.reply import FAILED, CountedBy, Reply
from pointing.transforms import CropSettings

MAX_FAILED_SHARE = 0.2
"""If more of a photo's tiles than this are malformed or truncated, the photo has no answer."""
_DEFAULT_RADIUS = 0.05
_MIN_RADIUS_BINS = 3
"""Keeps the points of one tile that are in adjacent coordinate bins within `_REPEAT_SHARE` of the radius."""


def merging_radii(
    crops: CropSettings | None, label: str, tiles: Iterable[Tile], bins: int | None = None
) -> dict[int, float]:
    """For each level of `tiles`, half of an object's side in pixels of the photo.

    Objects are taken to fill a tile as they did in training. Without `crops` their size is unknown. `bins` is the
    number of values that the model can give a coordinate.
    """

    def share(index: int) -> float:
        if crops is None:
            return max(_DEFAULT_RADIUS, _MIN_RADIUS_BINS / bins if bins else 0)
        level = crops.levels[index]
        side = level.object_sizes.get(label) or float(np.median(list(level.object_sizes.values())))
        return side / 2 * level.scale / crops.crop_size

    return {level: share(level) * max(extent) for level, extent in {it.level: it.extent for it in tiles}.items()}


def combine_replies(
    replies: Sequence[tuple[Tile, Reply]],
    tiling: Tiling,
    trace_format: TraceFormat,
    canvas: Canvas,
    label: str,
    radii: Mapping[int, float],
    min_confidence: float | None,
) -> Reply:
    """The merged points and their number or, for a format without points, the tiles' totals added up.

    The text is that result written in `trace_format`. A malformed or truncated tile has no vote, but a request
    that failed fails the whole photo, so that it is asked again.
    """
    if any(reply.status == "failed" for _, reply in replies):
        return FAILED
    # A tile's total plays no part in merging its points, and those off the photo are dropped there.
    answered = [(tile, reply) for tile, reply in replies if reply.status in ("ok", "inconsistent")]
    failures = [(tile, reply) for tile, reply in replies if reply.status in ("malformed", "truncated")]
    whole_views = {tile.view for tile, _ in replies} - {tile.view for tile, _ in failures}
    failed = [reply for _, reply in failures]
    counted_by: CountedBy = "points" if trace_format.has_points else "tile totals"
    # With one view, or with totals, nothing else covers what a failed tile held.
    is_covered = whole_views or (trace_format.has_points and tiling.level(0).views > 1)
    if not is_covered or len(failed) > MAX_FAILED_SHARE * len(replies):
        return replace(failed[0], tokens=(), failed_tiles=len(failed), counted_by=counted_by)
    if any(isinstance(reply.answer, bool) for _, reply in answered):
        raise UserError("the model answers True or False, and --tile, --views and --min-confidence are for counting")
    points: tuple[Point, ...] = ()
    if trace_format.has_points:
        found = [(tile, _in_photo(reply.points, tile, tiling)) for tile, reply in answered]
        points = merge_points(found, canvas.size, radii, min_confidence)
        count = len(points)
    else:
        totals: Counter[int] = Counter()
        for tile, reply in answered:
            totals[tile.view] += int(reply.answer or 0)
        count = round(sum(totals[view] for view in whole_views) / len(whole_views))
    text = trace_format.render(Trace(points, count, label), canvas)
    return Reply(text, "ok", count, points, failed_tiles=len(failed), counted_by=counted_by)


def _in_photo(points: Sequence[Point], tile: Tile, tiling: Tiling) -> list[Point]:
    if not points:
        return []
    positions = tiling.to_photo(tile, positions_of(points))
    return [replace(point, x=x, y=y) for point, (x, y) in zip(points, positions.tolist(), strict=True)]


_EDGE_WEIGHT = 0.01
_REPEAT_SHARE = 0.35
"""Two points of one tile are duplicates if they are within this fraction of the merging radius."""


def merge_points(
    found: Sequence[tuple[Tile, Sequence[Point]]], size: Size, radii: Mapping[int, float], min_confidence: float | None
) -> tuple[Point, ...]:
    """Merge each tile's points, which are in pixels of the photo.

    Args:
        found: Every tile that was answered, with its points.
        size: The photo's size. Points well outside it are dropped.
        radii: For each level, the distance in pixels of the photo within which two points are one object.
        min_confidence: The least confidence to keep. None keeps the points that most of a level's votes are for.

    Returns:
        The points, sorted by x and then y.
    """
    merged: list[Point] = []
    for level, radius in sorted(radii.items()):
        voters = [pair for pair in found if pair[0].level == level]
        points = _vote(voters, size, radius, needs_majority=min_confidence is None)
        merged = _join(merged, points, radius) if merged else points
    is_known = any(point.confidence is not None for _, points in found for point in points)
    kept = (
        it if is_known else replace(it, confidence=None) for it in merged if _confidence(it) >= (min_confidence or 0)
    )
    # Points of one coordinate bin differ in x only by rounding errors, which depend on the batch.
    return tuple(sorted(kept, key=lambda point: (round(point.x, 2), point.y)))


def _confidence(point: Point) -> float:
    return 1.0 if point.confidence is None else point.confidence


def _join(finer: Sequence[Point], coarser: Sequence[Point], radius: float) -> list[Point]:
    """Pair each coarser point with the nearest finer one within `radius`. The object is there if either is right.

    No point is paired twice, so a large object hides at most one of the small ones in front of it.
    """
    joined, tree, paired = list(finer), KDTree(positions_of(finer)), set[int]()
    for point in sorted(coarser, key=_confidence, reverse=True):
        if not (near := set(tree.query_ball_point((point.x, point.y), radius)) - paired):
            joined.append(point)
            continue
        paired.add(index := min(near, key=lambda index: math.dist(tree.data[index], (point.x, point.y))))
        either = 1 - (1 - _confidence(point)) * (1 - _confidence(finer[index]))
        joined[index] = replace(max(finer[index], point, key=_confidence), confidence=either)
    return joined


def _vote(
    found: Sequence[tuple[Tile, Sequence[Point]]], size: Size, radius: float, needs_majority: bool
) -> list[Point]:
    """Points of one level's tiles within `radius` are one object, at their weighted mean position.

    Its confidence is the weighted mean over all the tiles that cover it, where a tile that did not find it gives 0.
    """
    points = [point for _, tile_points in found for point in tile_points]
    if not points:
        return []
    tile_of = np.repeat(np.arange(len(found)), [len(tile_points) for _, tile_points in found])
    centres, extent = np.array([tile.centre for tile, _ in found]), np.array(found[0][0].extent)
    positions = positions_of(points)
    confidences = np.array([_confidence(point) for point in points])

    def vote_weights(tiles: np.ndarray, places: np.ndarray) -> np.ndarray:
        inside = 0.5 - np.abs(places - centres[tiles]) / extent
        return (inside / OVERLAP).clip(_EDGE_WEIGHT, 1).prod(-1)

    strengths = vote_weights(tile_of, positions) * np.maximum(confidences, 1e-9)
    tile_tree, merged = KDTree(centres / extent), []
    for members in _clusters(positions, strengths, tile_of.tolist(), radius):
        place = np.average(positions[members], axis=0, weights=strengths[members])
        if (np.abs(place - place.clip(0, size)) > radius / 4).any():
            continue
        covering = np.union1d(tile_tree.query_ball_point(place / extent, 0.5, p=np.inf), tile_of[members]).astype(int)
        shares = vote_weights(tile_of[members], place) / vote_weights(covering, place).sum()
        if not needs_majority or shares.sum() >= 0.5 - 1e-9:
            (x, y), confidence = place.clip(0, size).tolist(), float(shares @ confidences[members])
            merged.append(replace(points[members[0]], x=x, y=y, span=None, confidence=confidence))
    return merged


def _clusters(positions: np.ndarray, strengths: np.ndarray, tile_of: list[int], radius: float) -> list[list[int]]:
    """Greedy clustering. From the strongest down, a point takes each other tile's nearest point within `radius`."""
    tree, free, clusters = KDTree(positions), np.ones(len(positions), dtype=bool), []
    for seed in np.argsort(-strengths, kind="stable").tolist():
        if not free[seed]:
            continue
        near = np.array(tree.query_ball_point(positions[seed], radius))
        near = near[free[near]]
        members = {tile_of[seed]: seed}
        for index in near[np.linalg.norm(positions[near] - positions[seed], axis=1).argsort(kind="stable")].tolist():
            chosen = members.setdefault(tile_of[index], index)
            free[index] = np.linalg.norm(positions[index] - positions[chosen]) > _REPEAT_SHARE * radius
        clusters.append(list(members.values()))
    return clusters
