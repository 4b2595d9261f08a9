"""A labelled image as dataset rows: one for each label."""

import hashlib
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import LabelledImage
from data_gen.importers.geometry import scaled
from data_gen.importers.source import Source
from pointing.errors import UserError
from pointing.example import Example, SceneObject, Size
from pointing.images import is_stack, portable_image, read_image_file

MAX_OBJECTS_PER_IMAGE = 100_000
MOST_ZERO_ROWS = 3
"""Absent labels that an image is asked about. With many labels, more would drown the rows that have objects."""
EDGE_PIXELS = 1
"""How far outside an image a point may lie and be moved onto its edge. Tools differ on where a pixel begins."""


class InvalidImage(UserError):
    """A fault of one image, which the rest of an import can do without."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def questions_about(image: LabelledImage, labels: Sequence[str], source: Source) -> list[str]:
    """Which of `labels` get a row: those with objects, and a few that were looked for and are absent."""
    counts = Counter(item.label for item in image.objects)
    others = counts.keys() - set(labels)
    source.skipped.add("objects: not of --label", count=sum(counts[label] for label in others))
    for label in sorted(image.uncounted & set(labels) if source.labels else image.uncounted):
        source.skipped.add("rows: count unknown, as a crowd or a brush mask has the label", f"{image.id}/{label}")
    countable = [label for label in labels if label not in image.uncounted]
    absent = [label for label in countable if label not in counts and (image.marked is None or label in image.marked)]
    draw = random.Random(hashlib.sha256(image.id.encode()).digest())
    zeros = draw.sample(absent, min(len(absent), MOST_ZERO_ROWS))
    asked = [label for label in countable if label in counts or label in zeros]
    wanted = [label for label in asked if source.counts is None or counts[label] in source.counts]
    source.skipped.add("rows: outside --counts", count=len(asked) - len(wanted))
    return wanted


def rows_of(image: LabelledImage, labels: Sequence[str]) -> list[Example]:
    data, size = _read(image)
    _check_frame(image, size)
    objects: dict[str, list[SceneObject]] = {label: [] for label in labels}
    for number, item in enumerate(image.objects, 1):
        if item.label in objects:
            item = scaled(item, size) if image.relative else item
            objects[item.label].append(on_image(item, size, f"{image.source}, object {number}"))
    return [
        Example(f"{image.id}/{label}", image.id, data, *size, "counting", label, len(found), tuple(found))
        for label, found in objects.items()
    ]


def on_image(item: SceneObject, size: Size, where: str) -> SceneObject:
    width, height = size
    if 0 <= item.x <= width and 0 <= item.y <= height:
        return item
    x, y = float(min(max(item.x, 0), width)), float(min(max(item.y, 0), height))
    if not (abs(x - item.x) <= EDGE_PIXELS and abs(y - item.y) <= EDGE_PIXELS):
        message = f"{where}: ({item.x:g}, {item.y:g}) is off the {width}x{height} image"
        raise InvalidImage("an object is off the image", message)
    return replace(item, x=x, y=y)


def _read(image: LabelledImage) -> tuple[bytes, Size]:
    name = image.file if isinstance(image.file, Path) else f"the image inside {image.source}"
    try:
        data = image.file if isinstance(image.file, bytes) else read_image_file(Path(name))
        portable = portable_image(data, name)
    except UserError as error:
        raise InvalidImage("unreadable, or over a limit", str(error)) from None
    if is_stack(data):
        raise InvalidImage("a stack of planes", f"{name} is a stack; save the plane that was labelled as its own image")
    return portable


def _check_frame(image: LabelledImage, size: Size) -> None:
    width, height = size
    if image.declared_size not in (None, size):
        name = image.file.name if isinstance(image.file, Path) else "the image inside it"
        turned = ", once turned upright" if image.declared_size == (height, width) else ""
        raise InvalidImage(
            "not of the declared size",
            "{} declares an image of {}x{}".format(image.source, *image.declared_size or ())
            + f", but {name} is {width}x{height}{turned}, so its coordinates cannot be trusted",
        )
    values = [value for item in image.objects for value in item.box or (item.x, item.y)]
    if not image.relative and min(size) > 16 and values and max(values) <= 1 and any(value % 1 for value in values):
        message = f"{image.source}: every coordinate is between 0 and 1, but pixels are expected"
        raise InvalidImage("coordinates are not pixels", message)
