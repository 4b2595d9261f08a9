"""YOLO, from Darknet or Ultralytics: a text file for each image, with a line for each object.

A line is a class number, then a box (centre, width, height) or the corners of a polygon, in fractions of the image.
"""

import re
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import UNLABELLED, Importer, LabelledImage
from data_gen.importers.files import IMAGE_SUFFIXES, files_in, read_lines
from data_gen.importers.finder import ImageFinder
from data_gen.importers.geometry import outlined, pairs
from data_gen.importers.source import Source
from data_gen.importers.splits import UNLISTED, folder_split, split_in
from data_gen.importers.values import number
from data_gen.importers.yolo_project import Classes, Project, is_names_file, read_project
from pointing.console import warn
from pointing.errors import UserError
from pointing.example import SceneObject

_LINE = re.compile(rb"^\W*\d[\d.e+]*([ \t,;]+[-+.\d][-+.\de]*){4}", re.IGNORECASE | re.MULTILINE)
_NOTES = ("readme", "license", "licence", "requirements")
_SETTINGS = (".yaml", ".yml", ".data", ".names")


def recognises(source: Source) -> bool:
    if source.path.is_file() and source.path.suffix.lower() in _SETTINGS:
        return True
    return any(map(_has_objects, source.files(".txt")[:2000]))


def read(source: Source) -> list[LabelledImage]:
    settings = source.path if source.path.is_file() and source.path.suffix.lower() in _SETTINGS else None
    if settings:
        source = replace(source, path=source.folder)
    finder = ImageFinder(source)
    project = read_project(source, settings, finder)
    labelled = []
    for file in source.candidates(".txt"):
        if is_names_file(file) or file.name.lower().startswith(_NOTES):
            continue
        twin = Path(*("images" if part.lower() == "labels" else part for part in file.parent.resolve().parts))
        image, has_objects = finder.find(file, str(twin / file.stem)), _has_objects(file)
        if isinstance(image, Path) or has_objects or source.path.is_file() or _is_empty(file):
            classes = project.classes_for(file)
            objects = tuple(_read_line(line, classes, f"{file}, line {n}") for n, line in read_lines(file).items())
            split = folder_split(file, source.folder)
            labelled.append(LabelledImage(file.stem, image, file, objects, split, relative=True))
        elif not split_in(file.stem):
            source.skipped.add("files: not YOLO labels", file)
    if source.path.is_dir():
        labelled += _backgrounds(labelled)
    if not labelled:
        raise UserError(f"{source.path} holds no YOLO label files; import the folder that has the images and labels")
    lists_train = "train" in project.splits.values()
    return [_placed(it, project, lists_train) for it in (labelled if project.classes else _without_names(labelled))]


YOLO = Importer(recognises, read)


def _has_objects(file: Path) -> bool:
    with file.open("rb") as stream:
        return not file.name.lower().startswith(_NOTES) and bool(_LINE.search(stream.read(1000)))


def _is_empty(file: Path) -> bool:
    """An empty file is an image with no objects, unless it is the list of a split that has no images."""
    return file.stat().st_size == 0 and not split_in(file.stem)


def _read_line(line: str, classes: Classes | None, where: str) -> SceneObject:
    words = line.split()
    if len(words) < 5:
        raise UserError(f"{where} should be a class and at least four numbers, with spaces between")
    # No value reaches a thousand, so a comma can only be a decimal one.
    index, *values = (number(word.replace(",", "."), f"{where}: value {n}") for n, word in enumerate(words, 1))
    if index % 1 or index < 0 or (classes and index not in classes.names):
        raise UserError(
            f"{where}: {words[0]} is not the number of a class" + (f" in {classes.file}" if classes else "")
        )
    label = classes.names[int(index)] if classes else f"class {index:.0f}"
    if classes and classes.keypoints:
        values = values[:4]
    if len(values) % 2:
        raise UserError(
            f"{where} has {len(values)} numbers after the class, but a box has 4 and a polygon an even number; "
            "remove confidences, or give keypoints a kpt_shape in data.yaml"
        )
    # The corners of a rotated box may lie somewhat outside the image.
    if stray := [value for value in values if not -0.5 <= value <= 1.5]:
        raise UserError(f"{where}: {stray[0]:g} is not a fraction of the image, from 0 to 1")
    if len(values) > 4:
        return outlined(label, pairs(values))
    x, y, across, down = values[0], values[1], abs(values[2]) / 2, abs(values[3]) / 2
    return SceneObject(x, y, label, (x - across, y - down, x + across, y + down))


def _backgrounds(labelled: list[LabelledImage]) -> list[LabelledImage]:
    """To YOLO, an image with no label file is empty. That is believed only of folders where others have one."""
    described = {image.file: image for image in labelled if isinstance(image.file, Path)}
    empty = [
        LabelledImage(file.stem, file, file, (), neighbour.split)
        for folder, neighbour in {file.parent: image for file, image in described.items()}.items()
        for file in files_in(folder, *IMAGE_SUFFIXES)
        if file not in described
    ]
    if empty:
        warn(f"{len(empty)} images, such as {empty[0].id}, have no label file, and are taken to have no objects")
    return empty


def _without_names(labelled: list[LabelledImage]) -> list[LabelledImage]:
    """A lone class is left for `--label` to name."""
    if len({item.label for image in labelled for item in image.objects}) > 1:
        warn("the classes are known only by number; name them in a classes.txt, one a line, or in a data.yaml")
        return labelled
    return [replace(it, objects=tuple(replace(item, label=UNLABELLED) for item in it.objects)) for it in labelled]


def _placed(image: LabelledImage, project: Project, lists_train: bool) -> LabelledImage:
    """Lists come before the names of folders, and what a list of training images leaves out is not for training."""
    if isinstance(image.file, Path) and image.file in project.splits:
        return replace(image, split=project.splits[image.file])
    return replace(image, split=UNLISTED) if lists_train and image.split == "train" else image
