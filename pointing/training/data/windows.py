"""Cutting a photo into windows at each training scale. A window is stored as an example, and crops are drawn in it."""

import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from pointing.errors import UserError
from pointing.example import Box, Example, SceneObject
from pointing.images import decode_image
from pointing.regions import Region
from pointing.transforms import CropSettings, Warp, cover_outside, shrink

WINDOW_CROPS = 6
"""The side of a stored window, in crops. A crop then costs the same to decode whatever the size of its photo."""

Windows = Iterator[tuple[bytes, list[Example]]]


def cut_windows(file: bytes, rows: list[Example], crops: CropSettings) -> Windows:
    """The region that a photo's rows share, as windows: each one's image file, and the rows within it.

    The window of a coarser level is described as a smaller photo, so that every crop is drawn at `crops.scale`.
    """
    if unlabelled := next(
        (row for row in rows if row.objects is None or row.question or not row.question_type.counts), None
    ):
        raise UserError(
            f"row {unlabelled.id}: crops need a point on each counted object; set --crops false. To learn other "
            "questions, fine-tune a pretrained model with --model_name_or_path"
        )
    image = cover_outside(decode_image(file, f"training image {rows[0].image_id}"), rows[0].region)
    for index, level in enumerate(crops.levels):
        asked = (row for row in rows if index in crops.levels_of(row.query))
        if taught := [replace(row, objects=crops.taught_at(index, row.query, row.objects or ())) for row in asked]:
            yield from _grid(shrink(image, level.scale), taught, crops.tiles[index], level.scale / crops.scale)


def _grid(image: Image.Image, rows: list[Example], tile: float, reduction: float) -> Windows:
    """`image` may be a smaller copy of the photo, in whose pixels a crop's side is `tile`."""
    size, region = np.array(rows[0].size), rows[0].region or Region()
    start, end = np.array(_pixel_bounds(region.inside((0, 0, *rows[0].size)))).reshape(2, 2)
    counts = np.ceil((end - start) / (WINDOW_CROPS * tile)).astype(int)
    edges = [np.linspace(*axis).round().astype(int) for axis in zip(start, end, counts + 1, strict=True)]
    objects: dict[tuple[int, ...], list[SceneObject]] = {}
    for number, row in enumerate(rows):
        for item in row.objects or ():
            cell = (
                int(np.searchsorted(axis[1:-1], position, "right"))
                for axis, position in zip(edges, (item.x, item.y), strict=True)
            )
            objects.setdefault((number, *cell), []).append(item)
    for (column, (left, right)), (line, (top, bottom)) in itertools.product(
        *(enumerate(itertools.pairwise(axis.tolist())) for axis in edges)
    ):
        if not (labelled := region.inside((left, top, right, bottom))):
            continue
        corners = np.reshape(_pixel_bounds(labelled), (2, 2))
        extent = corners[1] - corners[0]
        width, height = np.ceil(extent * reduction).astype(int).tolist()
        # Just under the window's size, so that no rounding moves an object on its edge out of it.
        factors = np.array([width, height]) / extent * (1 if reduction == 1 else 1 - 1e-9)
        warp = Warp(np.diag(factors), -corners[0] * factors, (width, height))
        box = corners * (image.size / size)
        pixels = np.maximum(1, box[1] - box[0]).round().astype(int).tolist()
        window = image.resize(pixels, Image.Resampling.BICUBIC, tuple(box.clip(0, image.size).ravel().tolist()))
        window.save(encoded := io.BytesIO(), "JPEG", quality=97, subsampling=0)
        inside = [warp.objects(objects.get((number, column, line), ())) for number in range(len(rows))]
        yield (
            encoded.getvalue(),
            [
                replace(row, width=width, height=height, objects=found, answer=len(found), mask=None)
                for row, found in zip(rows, inside, strict=True)
            ],
        )


def _pixel_bounds(boxes: Sequence[Box]) -> list[int]:
    return np.concatenate([np.floor(np.min(boxes, 0)[:2]), np.ceil(np.max(boxes, 0)[2:])]).astype(int).tolist()
