"""The format-independent annotations that importers return, and conversion of shapes to objects.

Each shape becomes an object at the centre of its bounding box or, if that is not well inside the shape, at the
shape's innermost point. Angles are in degrees, clockwise in the displayed image.
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy
import shapely

from data_gen.importers.source import ImportSource
from pointing.example import Box, SceneObject, Size

Point = tuple[float, float]
Review = Literal["reviewed", "predicted", "uploaded"]
"""What a file says of an image's objects: a person worked on them, a model made them all, or they came from a file."""
UNLABELLED = ""
"""The label of an object that has no label in the source."""
UNCLASSIFIED = "unclassified"
"""The label of an object that QuPath has detected, but not given a class."""
PIXELS, UNSTATED, CALIBRATED = "px", "unstated", "calibrated"
"""Units of coordinates: pixels; probably pixels; and ImageJ's, which are the image's own unit if it has one."""
_WELL_INSIDE = 0.5
"""A point is well inside a shape if it is this share as far from the edge as the innermost point is."""


@dataclass(frozen=True)
class MissingImage:
    """An image that was not found in `folder`.

    `same_name_file` is a file of the same name whose location shows that it is a different image.
    """

    name: str
    folder: Path
    same_name_file: Path | None = None


@dataclass(frozen=True)
class LabelledImage:
    """An image with all of its annotated objects."""

    id: str
    file: Path | bytes | MissingImage
    origin: Path | str
    """The annotation file, and optionally the position in it, for use in messages."""
    objects: tuple[SceneObject, ...]
    split: str | None = None
    declared_size: Size | None = None
    normalized: bool = False
    """Whether coordinates are fractions of the width and height instead of pixels."""
    annotated_labels: frozenset[str] | None = None
    """The labels that were annotated in this image, for which having no objects means a count of 0. None means all."""
    uncountable_labels: frozenset[str] = frozenset()
    """Labels whose count is unknown, as with a crowd annotation. They produce no example."""
    unread_columns: tuple[str, ...] = ()
    """Names of text columns that were ignored and might contain the labels."""
    unit: str = PIXELS
    """One of the three constants above, or a length such as `um`."""
    was_converted: bool = False
    """Whether the coordinates were converted to pixels, so that they cannot be fractions by mistake."""
    counts: tuple[tuple[str, int], ...] = ()
    """Labels with their counts, for an image whose objects were counted and not marked."""
    review: Review | None = None
    is_presumed_empty: bool = False
    """Whether it has no objects only because nothing was saved for it, which its format takes to mean none."""

    @property
    def label_counts(self) -> Counter[str]:
        return Counter(dict(self.counts) or [item.label for item in self.objects])


@dataclass(frozen=True)
class Importer:
    """An annotation format: one function that detects it, and one that reads it."""

    recognises: Callable[[ImportSource], bool]
    read: Callable[[ImportSource], list[LabelledImage]]
    fallback: int = 0
    """It is detected only if no format with a lower number is. Such files often lie beside another format's."""


def object_from_box(label: str, box: Box) -> SceneObject:
    """Return an object at the centre of `box`, whose corners may be in either order."""
    return object_around(label, [box[:2], box[2:]])


def object_around(label: str, points: Sequence[Point]) -> SceneObject:
    xs, ys = zip(*points, strict=True)
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return SceneObject((left + right) / 2, (top + bottom) / 2, label, (left, top, right, bottom))


def object_from_polygon(label: str, *rings: Sequence[Point]) -> SceneObject:
    """Return an object inside a shape. Each ring is the outline of a part, or of a hole within another ring."""
    item = object_around(label, [point for ring in rings for point in ring])
    assert item.box
    if (shape := shape_from_rings(rings)).is_empty:
        return item
    side = min(item.box[2] - item.box[0], item.box[3] - item.box[1])
    centre = shapely.Point(item.x, item.y)
    depth = shape.boundary.distance(centre) if shape.contains(centre) else 0
    if depth >= _WELL_INSIDE * side / 2:
        return item
    radius = shapely.maximum_inscribed_circle(shape, side / 100)
    return (
        item if depth >= _WELL_INSIDE * radius.length else replace(item, x=radius.coords[0][0], y=radius.coords[0][1])
    )


def shape_from_rings(rings: Iterable[Sequence[Point]]) -> Any:
    """Return the Shapely geometry that the rings enclose. A ring within another is a hole."""
    parts = [shapely.make_valid(shapely.Polygon(ring), method="structure") for ring in rings if len(ring) > 2]
    parts = sorted((part for part in parts if part.area), key=lambda part: -part.area)
    return functools.reduce(_add_ring, parts) if parts else shapely.Polygon()


def _add_ring(shape: Any, ring: Any) -> Any:
    return shape.difference(ring) if shape.contains_properly(ring) else shape.union(ring)


def object_from_line(label: str, points: Sequence[Point]) -> SceneObject:
    """Return an object half way along a line."""
    item = object_around(label, points)
    if len(points) < 3:
        return item
    middle = shapely.LineString(points).interpolate(0.5, normalized=True)
    return replace(item, x=middle.x, y=middle.y)


def object_from_mask(label: str, mask: np.ndarray, left: float, top: float) -> SceneObject:
    """Return an object on a boolean mask that is cropped to its box, whose top left corner is given."""
    height, width = mask.shape
    item, depths = (
        object_from_box(label, (left, top, left + width, top + height)),
        scipy.ndimage.distance_transform_edt(np.pad(mask, 1)),
    )
    if depths[1 + height // 2, 1 + width // 2] >= _WELL_INSIDE * depths.max():
        return item
    row, column = np.unravel_index(depths.argmax(), depths.shape)
    return replace(item, x=left + float(column) - 0.5, y=top + float(row) - 0.5)


def object_from_rotated_box(label: str, box: Box, angle: float, pivot: Point) -> SceneObject:
    """Return an object for `box` rotated about `pivot`. Both axes must use the same unit, or the box is sheared."""
    if not angle:
        return object_from_box(label, box)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    offsets = [(x - pivot[0], y - pivot[1]) for x in box[0::2] for y in box[1::2]]
    return object_around(label, [(pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets])


def object_from_ellipse(label: str, centre: Point, radii: Point, angle: float = 0) -> SceneObject:
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    half_width, half_height = math.hypot(radii[0] * cos, radii[1] * sin), math.hypot(radii[0] * sin, radii[1] * cos)
    x, y = centre
    return SceneObject(x, y, label, (x - half_width, y - half_height, x + half_width, y + half_height))


def to_points(values: Sequence[float]) -> list[Point]:
    """Convert the flat sequence x1, y1, x2, y2, ... to a list of points."""
    return list(zip(values[0::2], values[1::2], strict=True))


def map_object(item: SceneObject, move: Callable[[float, float], Point]) -> SceneObject:
    """Move an object and its box by a function that keeps boxes upright."""
    x, y = move(item.x, item.y)
    return replace(item, x=x, y=y, box=item.box and object_around("", [move(*item.box[:2]), move(*item.box[2:])]).box)


def without_lone_label(labelled_images: list[LabelledImage], placeholder: str) -> list[LabelledImage]:
    """Drop the only label if it matches `placeholder`, such as a counter's number, so that `--label` names it."""
    labels = {item.label for image in labelled_images for item in image.objects}
    if len(labels) != 1 or not re.fullmatch(placeholder, label := labels.pop(), re.IGNORECASE):
        return labelled_images
    return [
        replace(
            image,
            objects=tuple(replace(item, label=UNLABELLED) for item in image.objects),
            annotated_labels=None,
            uncountable_labels=frozenset(UNLABELLED if it == label else it for it in image.uncountable_labels),
        )
        for image in labelled_images
    ]


def merge_grouped_shapes(parts: Iterable[tuple[str | None, SceneObject]]) -> tuple[SceneObject, ...]:
    """Merge shapes that have the same group and label, as the visible parts of one object.

    Its point is that of its largest part. Points are never merged.
    """
    objects: dict[object, SceneObject] = {}
    for index, (group, item) in enumerate(parts):
        key = index if group is None or item.box is None else (group, item.label)
        if (earlier := objects.get(key)) and earlier.box and item.box:
            larger = max(earlier, item, key=_box_area)
            item = replace(larger, box=object_around("", to_points(earlier.box + item.box)).box)
        objects[key] = item
    return tuple(objects.values())


def _box_area(item: SceneObject) -> float:
    left, top, right, bottom = item.box or (0, 0, 0, 0)
    return (right - left) * (bottom - top)
