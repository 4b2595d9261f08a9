"""COCO: a JSON file of images, categories and annotations for each split. A `bbox` is left, top, width and height."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from data_gen.importers.annotations import Importer, LabelledImage, boxed, outlined, pairs
from data_gen.importers.files import Record, declared_size, has_keys, read_json
from data_gen.importers.image_finder import ImageFinder, stem_of
from data_gen.importers.source import Source
from data_gen.importers.splits import file_split
from pointing.config import validate_as
from pointing.console import warn
from pointing.errors import UserError
from pointing.example import SceneObject


class _Entry(Record):
    id: int | str


class _Image(_Entry):
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Entry):
    name: str


class _Annotation(Record):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, ...] = ()
    segmentation: Any = None
    keypoints: tuple[float, ...] = ()
    iscrowd: bool = False


class _Outline(Record):
    segmentation: list[list[float]]


class _Document(Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


E = TypeVar("E", bound=_Entry)


def recognises(source: Source) -> bool:
    return source.holds_json(_fits)


def read(source: Source) -> list[LabelledImage]:
    files = source.candidates(".json")
    if any(file.name.startswith("instances_") for file in files):
        # COCO's own download describes each image several times over.
        for file in [
            it for it in files if it.name.startswith(("captions_", "person_keypoints_", "panoptic_", "stuff_"))
        ]:
            source.skipped.add("files: COCO's other tasks", file)
            files.remove(file)
    documents = {}
    for file, values in source.documents(files, read_json, _fits, "COCO with images, categories and annotations"):
        document = validate_as(_Document, values, file)
        if document.annotations:
            documents[file] = document
        elif document.images:
            warn(f"{file} has no annotations, as when a split's labels are withheld, so its images are left out")
            source.skipped.add("images: their file has no annotations", file, len(document.images))
    finder = ImageFinder(source, [(file, image.file_name) for file, it in documents.items() for image in it.images])
    return [
        image
        for file, document in documents.items()
        for image in _read_file(file, document, finder, file_split(file, source.folder))
    ]


COCO = Importer(recognises, read)


def _fits(document: Any) -> bool:
    return has_keys(document, "images", "categories", "annotations")


def _read_file(file: Path, document: _Document, finder: ImageFinder, split: str | None) -> list[LabelledImage]:
    images, categories = _by_id(document.images, f"{file}: images"), _by_id(document.categories, f"{file}: categories")
    objects, crowds = defaultdict(list), defaultdict(set)
    for index, annotation in enumerate(document.annotations):
        where, image, category = f"{file}: annotations.{index}", str(annotation.image_id), str(annotation.category_id)
        if image not in images:
            raise UserError(f"{where} has the image_id {image}, which is not in `images`")
        if category not in categories:
            raise UserError(f"{where} has the category_id {category}, which is not in `categories`")
        if annotation.iscrowd:
            crowds[image].add(categories[category].name)
        else:
            objects[image].append(_read_object(annotation, categories[category].name, where))
    marked = frozenset(category.name for category in categories.values())
    return [
        LabelledImage(
            stem_of(image.file_name),
            finder.find(file, image.file_name, split=split),
            f"{file}, image {key}",
            tuple(objects[key]),
            split,
            declared_size(image.width, image.height),
            marked=marked,
            uncounted=frozenset(crowds[key]),
        )
        for key, image in images.items()
    ]


def _by_id(entries: Sequence[E], where: str) -> dict[str, E]:
    found: dict[str, E] = {}
    for entry in entries:
        if found.setdefault(str(entry.id), entry) != entry:
            raise UserError(f"{where} has the id {entry.id} twice")
    return found


def _read_object(annotation: _Annotation, label: str, where: str) -> SceneObject:
    """From the box. Some tools leave that empty or all zeros, and give polygons or keypoints alone."""
    if any(annotation.bbox):
        if len(annotation.bbox) != 4:
            raise UserError(f"{where}: bbox has {len(annotation.bbox)} numbers, not left, top, width and height")
        left, top, width, height = annotation.bbox
        return boxed(label, (left, top, left + width, top + height))
    if isinstance(annotation.segmentation, list) and any(annotation.segmentation):
        polygons = validate_as(_Outline, {"segmentation": annotation.segmentation}, where).segmentation
        if any(len(polygon) % 2 for polygon in polygons):
            raise UserError(f"{where}: a polygon has an odd number of coordinates")
        return outlined(label, [point for polygon in polygons for point in pairs(polygon)])
    values = annotation.keypoints
    points = [(x, y) for x, y, seen in zip(values[0::3], values[1::3], values[2::3], strict=False) if seen]
    if not points or len(values) % 3:
        raise UserError(f"{where} has no bbox, polygon or keypoints")
    return outlined(label, points) if len(points) > 1 else SceneObject(*points[0], label)
