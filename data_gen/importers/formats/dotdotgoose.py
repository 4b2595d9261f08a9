"""DotDotGoose's `.pnt` file: JSON with each image's points by class, in pixels."""

from typing import Any

from data_gen.importers.annotations import Importer, LabelledImage
from data_gen.importers.files import JsonRecord, has_keys, read_json
from data_gen.importers.formats import point_table
from data_gen.importers.image_finder import multi_image_annotations
from data_gen.importers.source import ImportSource
from pointing.config import validate_as
from pointing.example import SceneObject


class _Point(JsonRecord):
    x: float
    y: float


class _Document(JsonRecord):
    points: dict[str, dict[str, list[_Point]]]


def recognises(source: ImportSource) -> bool:
    return bool(source.files(".pnt"))


def read(source: ImportSource) -> list[LabelledImage]:
    if source.files(".csv") and not recognises(source):
        return point_table.read(source)
    documents = source.parse_documents(source.candidate_files(".pnt"), read_json, _matches_format, "a DotDotGoose file")
    objects = {
        (file, name): [SceneObject(point.x, point.y, label) for label, points in classes.items() for point in points]
        for file, document in documents
        for name, classes in validate_as(_Document, document, file).points.items()
    }
    return multi_image_annotations(source, objects)


DOTDOTGOOSE = Importer(recognises, read, fallback=1)


def _matches_format(document: Any) -> bool:
    return has_keys(document, "classes", "points")
