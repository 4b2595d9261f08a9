"""Merging the points of overlapping tiles and views into one set for the photo.

Every tile that covers a place has a vote on it. A vote counts less near the tile's edge, where objects are cut off.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from pointing.example import Size
from pointing.inference.tiles import OVERLAP, Tile
from pointing.traces import Point

_EDGE_WEIGHT = 0.01
_REPEAT_SHARE = 0.35
"""Two points of one tile are the same point said twice if they are within this share of the merging radius."""


def merge_points(
    found: Sequence[tuple[Tile, Sequence[Point]]], size: Size, radius: float, min_confidence: float | None
) -> tuple[Point, ...]:
    """Merge each tile's points, which are in pixels of the photo.

    Points of different tiles within `radius` are one object, at their weighted mean position. Its confidence is the
    weighted mean over all the tiles that cover it, where a tile that did not find it gives 0.

    Args:
        found: Every tile that was answered, with its points. All tiles have the same extent.
        size: The photo's size. Points well outside it are dropped.
        radius: In pixels of the photo.
        min_confidence: The least confidence to keep. None keeps the points that most of the votes are for.

    Returns:
        The points, sorted by x and then y.
    """
    points = [point for _, own in found for point in own]
    if not points:
        return ()
    tile_of = np.repeat(np.arange(len(found)), [len(own) for _, own in found])
    centres, extent = np.array([tile.centre for tile, _ in found]), np.array(found[0][0].extent)
    positions = np.array([(point.x, point.y) for point in points])
    confidences = np.array([1.0 if point.confidence is None else point.confidence for point in points])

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
        confidence, strongest = float(shares @ confidences[members]), points[members[0]]
        if shares.sum() >= 0.5 - 1e-9 if min_confidence is None else confidence >= min_confidence:
            x, y = place.clip(0, size).tolist()
            known = strongest.confidence is not None
            merged.append(replace(strongest, x=x, y=y, span=None, confidence=confidence if known else None))
    return tuple(sorted(merged, key=lambda point: (point.x, point.y)))


def _clusters(positions: np.ndarray, strengths: np.ndarray, tile_of: list[int], radius: float) -> list[list[int]]:
    """Strongest first, each free point claims the nearest free point of every other tile within `radius`."""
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
