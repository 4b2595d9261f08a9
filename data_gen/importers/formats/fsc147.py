"""FSC-147: one JSON file of points by image name, with each image's class and split in files beside it.

Points are pixels of the resized images that the set ships. `H`, `W` and the ratios describe the originals, and are
not used. An image has one kind of object marked, so it says nothing about the other kinds.
"""

from pathlib import Path
from typing import Any

from data_gen.importers.annotations import UNLABELLED, Importer, LabelledImage, Point
from data_gen.importers.files import Record, files_in, has_keys, read_json, read_lines
from data_gen.importers.image_finder import ImageFinder, stem_of
from data_gen.importers.source import Source
from data_gen.importers.splits import SPLIT_WORDS, UNLISTED, file_split
from pointing.config import validate_as
from pointing.errors import UserError
from pointing.example import SceneObject

_CLASSES, _SPLITS = "imageclasses", "train_test_val"
_IMAGES = "images_384_VarV2"


class _Entry(Record):
    points: list[Point]


def recognises(source: Source) -> bool:
    return source.holds_json(_fits)


def read(source: Source) -> list[LabelledImage]:
    files = [file for file in source.candidates(".json") if not file.name.lower().startswith(_SPLITS)]
    documents = dict(source.documents(files, read_json, _fits, "FSC-147 JSON"))
    named = [(file, f"{_IMAGES}/{name}") for file, document in documents.items() for name in document]
    finder, labelled = ImageFinder(source, named), []
    for file, document in documents.items():
        classes, splits = _read_classes(file.parent), _read_splits(file.parent)
        for name, values in document.items():
            where, key = f"{file}, image {name}", _key(name)
            if classes and key not in classes:
                raise UserError(f"{where} is not in the ImageClasses file")
            label = classes.get(key, UNLABELLED)
            objects = tuple(SceneObject(x, y, label) for x, y in validate_as(_Entry, values, where).points)
            split = splits.get(key, UNLISTED) if splits else file_split(file, source.folder)
            found = finder.find(file, f"{_IMAGES}/{name}", split=split)
            labelled.append(LabelledImage(stem_of(name), found, where, objects, split, marked=frozenset([label])))
    return labelled


FSC147 = Importer(recognises, read)


def _fits(document: Any) -> bool:
    return isinstance(document, dict) and any(has_keys(entry, "points") for entry in document.values())


def _key(name: str) -> str:
    return stem_of(name).casefold()


def _beside(folder: Path, start: str, suffix: str) -> list[Path]:
    return [file for file in files_in(folder, suffix) if file.name.lower().startswith(start)]


def _read_classes(folder: Path) -> dict[str, str]:
    classes: dict[str, str] = {}
    for file in _beside(folder, _CLASSES, ".txt"):
        for number, line in read_lines(file).items():
            name, *label = (cell.strip('" ') for cell in (line.split("\t") if "\t" in line else line.split(None, 1)))
            if not label or not label[0]:
                raise UserError(f"{file}, line {number} should be an image's name, a tab and its class")
            if classes.setdefault(_key(name), label[0]) != label[0]:
                raise UserError(f"{file}, line {number} gives {name} a second class")
    return classes


def _read_splits(folder: Path) -> dict[str, str]:
    """`val_coco` and `test_coco` are parts of `val` and `test`, and so are passed over."""
    splits: dict[str, str] = {}
    for file in _beside(folder, _SPLITS, ".json"):
        for key, names in validate_as(dict[str, list[str]], read_json(file), file).items():
            for name in names if (split := SPLIT_WORDS.get(key.lower(), "")) else ():
                if (earlier := splits.setdefault(_key(name), split)) != split:
                    raise UserError(f"{file}: {name} is in both {earlier} and {split}")
    return splits
