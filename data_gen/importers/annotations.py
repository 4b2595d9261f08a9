"""The format-independent annotations that importers return, and conversion of shapes to objects.

Each shape becomes an object at the centre of its bounding box. Angles are in degrees, clockwise in the displayed image.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from data_gen.importers.source import ImportSource
from pointing.example import Box, SceneObject, Size

Point = tuple[float, float]
UNLABELLED = ""
"""The label of an object that has no label in the source."""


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


@dataclass(frozen=True)
class Importer:
    """An annotation format: one function that detects it, and one that reads it."""

    recognises: Callable[[ImportSource], bool]
    read: Callable[[ImportSource], list[LabelledImage]]


def object_from_box(label: str, box: Box) -> SceneObject:
    """Return an object at the centre of `box`, whose corners may be in either order."""
    return object_from_polygon(label, [box[:2], box[2:]])


def object_from_polygon(label: str, points: Sequence[Point]) -> SceneObject:
    xs, ys = zip(*points, strict=True)
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return SceneObject((left + right) / 2, (top + bottom) / 2, label, (left, top, right, bottom))


def object_from_rotated_box(label: str, box: Box, angle: float, pivot: Point) -> SceneObject:
    """Return an object for `box` rotated about `pivot`. Both axes must use the same unit, or the box is sheared."""
    if not angle:
        return object_from_box(label, box)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    offsets = [(x - pivot[0], y - pivot[1]) for x in box[0::2] for y in box[1::2]]
    return object_from_polygon(
        label, [(pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets]
    )


def object_from_ellipse(label: str, centre: Point, radii: Point, angle: float = 0) -> SceneObject:
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    half_width, half_height = math.hypot(radii[0] * cos, radii[1] * sin), math.hypot(radii[0] * sin, radii[1] * cos)
    x, y = centre
    return SceneObject(x, y, label, (x - half_width, y - half_height, x + half_width, y + half_height))


def to_points(values: Sequence[float]) -> list[Point]:
    """Convert the flat sequence x1, y1, x2, y2, ... to a list of points."""
    return list(zip(values[0::2], values[1::2], strict=True))


def denormalize(item: SceneObject, size: Size) -> SceneObject:
    """Convert an object's coordinates from fractions of the image size to pixels."""
    width, height = size
    box = item.box and (item.box[0] * width, item.box[1] * height, item.box[2] * width, item.box[3] * height)
    return replace(item, x=item.x * width, y=item.y * height, box=box)


def merge_grouped_shapes(parts: Iterable[tuple[str | None, SceneObject]]) -> tuple[SceneObject, ...]:
    """Merge shapes that have the same group and label, as the visible parts of one object. Points are never merged."""
    objects: dict[object, SceneObject] = {}
    for index, (group, item) in enumerate(parts):
        key = index if group is None or item.box is None else (group, item.label)
        if (earlier := objects.get(key)) and earlier.box and item.box:
            item = object_from_polygon(item.label, to_points(earlier.box + item.box))
        objects[key] = item
    return tuple(objects.values())
