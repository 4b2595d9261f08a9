"""One reply about a photo, from the replies about its tiles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pointing.checkpoint import MAX_VIEWS, CropSettings
from pointing.errors import UserError
from pointing.inference.tiles import MIN_TILE, OVERLAP, Tile, Tiling
from pointing.inference.voting import merge_points
from pointing.replies import Reply
from pointing.traces import Canvas, Point, Trace, TraceFormat

MAX_FAILED_SHARE = 0.2
"""If more of a photo's tiles than this are malformed or truncated, the photo has no answer."""
_USUAL_RADIUS = 0.05


def choose_tiling(
    crops: CropSettings | None, tile: int | str | None, views: int | None, min_confidence: float | None, points: bool
) -> Tiling | None:
    """The tiling that the settings ask for, or None if they leave each image whole and its reply as it is.

    `crops` are the checkpoint's, and `points` says whether its trace format has any.
    """
    word = str("auto" if tile is None else tile).lower()
    if word not in ("auto", "off") and not (word.isdecimal() and int(word) >= MIN_TILE):
        raise UserError(f"tile must be auto, off or a whole number of pixels from {MIN_TILE} up, not {tile}")
    if views is not None and not 1 <= views <= MAX_VIEWS:
        raise UserError(f"views must be from 1 to {MAX_VIEWS}, not {views}")
    if min_confidence is not None and not (0 <= min_confidence <= 1 and points):
        raise UserError("min_confidence must be from 0 to 1, and needs a model that points")
    side = int(word) if word.isdecimal() else crops.tile if crops and word == "auto" else None
    views = views or (crops.views if crops and side else 1)
    if side is None and views == 1 and min_confidence is None:
        return None
    resolution = crops.crop_size if crops and side else None
    return Tiling(side, resolution, views, crops.flips if crops else "horizontal", OVERLAP if points else 0)


def merging_radius(crops: CropSettings | None, label: str, tile: Tile) -> float:
    """Half of an object's side, in pixels of the photo. Objects are taken to fill a tile as they did in training."""
    if crops is None:
        return _USUAL_RADIUS * max(tile.extent)
    side = crops.object_sizes.get(label) or float(np.median(list(crops.object_sizes.values())))
    return side / 2 * max(tile.extent) / crops.tile


def combine_replies(
    replies: Sequence[tuple[Tile, Reply]],
    tiling: Tiling,
    trace_format: TraceFormat,
    canvas: Canvas,
    label: str,
    radius: float,
    min_confidence: float | None,
) -> Reply:
    """The merged points and their number or, for a format without points, the tiles' totals added up.

    The text is that result written in `trace_format`. A tile that failed has no vote.
    """
    answered = [(tile, reply) for tile, reply in replies if reply.status == "ok"]
    failed = [reply for _, reply in replies if reply.status != "ok"]
    if len(failed) > MAX_FAILED_SHARE * len(replies):
        return replace(failed[0], tokens=(), failed_tiles=len(failed))
    if any(isinstance(reply.answer, bool) for _, reply in answered):
        raise UserError("the model answers True or False, and --tile, --views and --min-confidence are for counting")
    points: tuple[Point, ...] = ()
    if trace_format.has_points:
        found = [(tile, _in_photo(reply.points, tile, tiling)) for tile, reply in answered]
        points = merge_points(found, canvas.size, radius, min_confidence)
        count = len(points)
    else:
        totals: Counter[int] = Counter()
        for tile, reply in answered:
            totals[tile.view] += reply.answer or 0
        count = round(totals.total() / len(totals))
    text = trace_format.render(Trace(points, count, label), canvas)
    return Reply(text, "ok", count, points, failed_tiles=len(failed))


def _in_photo(points: Sequence[Point], tile: Tile, tiling: Tiling) -> list[Point]:
    if not points:
        return []
    positions = tiling.to_photo(tile, np.array([(point.x, point.y) for point in points]))
    return [replace(point, x=x, y=y) for point, (x, y) in zip(points, positions.tolist(), strict=True)]
