"""What an importer reads: labelled images, before they become rows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from data_gen.importers.source import Source
from pointing.example import Box, SceneObject, Size

Point = tuple[float, float]
UNLABELLED = ""
"""The label of an object that the source does not name."""


@dataclass(frozen=True)
class Missing:
    """An image that is not in `folder`. A `namesake` is there, but in a place that marks it as another image."""

    name: str
    folder: Path
    namesake: Path | None = None


@dataclass(frozen=True)
class LabelledImage:
    """Every object in one image. `source` is the annotation file, and the place in it, for messages."""

    id: str
    file: Path | bytes | Missing
    source: Path | str
    objects: tuple[SceneObject, ...]
    split: str | None = None
    declared_size: Size | None = None
    relative: bool = False
    """Whether coordinates are fractions of the width and height, and not yet pixels."""
    marked: frozenset[str] | None = None
    """The labels that were looked for in this image, so that having no objects means 0. None stands for all."""
    uncounted: frozenset[str] = frozenset()
    """Labels whose count is unknown, as in a crowd. They get no row."""
    unread: tuple[str, ...] = ()
    """Columns of text that were not read, and may hold the labels."""


@dataclass(frozen=True)
class Importer:
    recognises: Callable[[Source], bool]
    read: Callable[[Source], list[LabelledImage]]


def boxed(label: str, box: Box) -> SceneObject:
    """An object at the centre of a box, whichever way round its corners were drawn."""
    return outlined(label, [box[:2], box[2:]])


def outlined(label: str, points: Sequence[Point]) -> SceneObject:
    xs, ys = zip(*points, strict=True)
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return SceneObject((left + right) / 2, (top + bottom) / 2, label, (left, top, right, bottom))


def turned_box(label: str, box: Box, angle: float, pivot: Point) -> SceneObject:
    """`box` turned about `pivot`. Both axes must have one unit, or the turn shears the box."""
    if not angle:
        return boxed(label, box)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    arms = [(x - pivot[0], y - pivot[1]) for x in box[0::2] for y in box[1::2]]
    return outlined(label, [(pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in arms])


def ellipse(label: str, centre: Point, radii: Point, angle: float = 0) -> SceneObject:
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    across, down = math.hypot(radii[0] * cos, radii[1] * sin), math.hypot(radii[0] * sin, radii[1] * cos)
    x, y = centre
    return SceneObject(x, y, label, (x - across, y - down, x + across, y + down))


def pairs(values: Sequence[float]) -> list[Point]:
    """x1, y1, x2, y2... as points."""
    return list(zip(values[0::2], values[1::2], strict=True))


def scaled(item: SceneObject, size: Size) -> SceneObject:
    """From fractions of an image to its pixels."""
    width, height = size
    box = item.box and (item.box[0] * width, item.box[1] * height, item.box[2] * width, item.box[3] * height)
    return replace(item, x=item.x * width, y=item.y * height, box=box)


def joined(parts: Iterable[tuple[str | None, SceneObject]]) -> tuple[SceneObject, ...]:
    """Shapes with one group and one label are the visible parts of one object. Points always stand alone."""
    objects: dict[object, SceneObject] = {}
    for index, (group, item) in enumerate(parts):
        key = index if group is None or item.box is None else (group, item.label)
        if (earlier := objects.get(key)) and earlier.box and item.box:
            item = outlined(item.label, pairs(earlier.box + item.box))
        objects[key] = item
    return tuple(objects.values())
