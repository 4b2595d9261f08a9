"""Shapes as objects: each is the centre of its bounding box. Angles are degrees, clockwise as the image is seen."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pointing.example import Box, SceneObject, Size

Point = tuple[float, float]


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
