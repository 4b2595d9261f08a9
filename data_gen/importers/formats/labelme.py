"""LabelMe: a JSON file of shapes for each image, in pixels, which may hold the image too."""

import base64
import math
from pathlib import Path
from typing import Any

from data_gen.importers.annotations import Importer, LabelledImage, Missing, Point, ellipse, joined, outlined
from data_gen.importers.files import Record, declared_size, has_keys, read_json
from data_gen.importers.image_finder import ImageFinder, stem_of
from data_gen.importers.source import Source
from data_gen.importers.splits import folder_split
from pointing.config import validate_as
from pointing.errors import UserError
from pointing.example import SceneObject

_OUTLINES = ("polygon", "rectangle", "oriented_rectangle", "rotation", "line", "linestrip", "mask")
_NOT_OBJECTS = ("__ignore__", "_background_")


class _Shape(Record):
    label: str
    points: list[Point]
    shape_type: str = "polygon"
    group_id: str | None = None


class _Document(Record):
    shapes: list[_Shape]
    image_path: str = ""
    image_data: str = ""
    image_width: float | None = None
    image_height: float | None = None


def recognises(source: Source) -> bool:
    return source.holds_json(_fits)


def read(source: Source) -> list[LabelledImage]:
    finder = ImageFinder(source, [(file, file.stem) for file in source.candidates(".json")])
    documents = source.documents(source.candidates(".json"), read_json, _fits, "LabelMe JSON")
    return [_read_file(file, validate_as(_Document, document, file), finder, source) for file, document in documents]


LABELME = Importer(recognises, read)


def _fits(document: Any) -> bool:
    return has_keys(document, "shapes")


def _read_file(file: Path, document: _Document, finder: ImageFinder, source: Source) -> LabelledImage:
    parts: list[tuple[str | None, SceneObject]] = []
    for index, shape in enumerate(document.shapes):
        if shape.label in _NOT_OBJECTS:
            source.skipped.add(f"shapes: labelled {shape.label}", file)
        else:
            parts += [(shape.group_id or None, item) for item in _read_shape(shape, f"{file}: shapes.{index}")]
    objects = joined(parts)
    source.skipped.add("shapes: joined to another of their group", file, len(parts) - len(objects))
    split, size = folder_split(file, source.folder), declared_size(document.image_width, document.image_height)
    return LabelledImage(file.stem, _image(file, document, finder, split), file, objects, split, size)


def _image(file: Path, document: _Document, finder: ImageFinder, split: str | None) -> Path | bytes | Missing:
    """A pair that was renamed has a stale `imagePath`. The copy inside the file is the last resort."""
    own = [document.image_path] if stem_of(document.image_path) == file.stem else []
    found = finder.find(file, *own, file.stem, document.image_path, split=split)
    if not isinstance(found, Missing) or not document.image_data:
        return found
    try:
        return base64.b64decode(document.image_data)
    except ValueError:
        raise UserError(f"{file}: imageData is not base64") from None


def _read_shape(shape: _Shape, where: str) -> list[SceneObject]:
    kind, points = shape.shape_type.lower(), shape.points
    if not points or (kind == "circle" and len(points) != 2):
        raise UserError(f"{where} is a {kind} with {len(points)} points")
    if kind in ("point", "points"):
        return [SceneObject(x, y, shape.label) for x, y in points]
    if kind == "circle":
        radius = math.dist(*points)
        return [ellipse(shape.label, points[0], (radius, radius))]
    if kind not in _OUTLINES:
        raise UserError(f"{where} has the unknown shape_type {shape.shape_type!r}")
    return [outlined(shape.label, points)]
