"""YOLO, from Darknet or Ultralytics: a text file for each image, with a line for each object.

A line is a class number, then a box (centre, width, height) or the corners of a polygon, in fractions of the image.
"""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from data_gen.importers.annotations import UNLABELLED, Importer, LabelledImage, outlined, pairs
from data_gen.importers.files import files_in, files_under, number, read_lines
from data_gen.importers.formats.yolo_project import Classes, Project, is_names_file, read_project
from data_gen.importers.image_finder import ImageFinder
from data_gen.importers.source import Source
from data_gen.importers.splits import UNLISTED, folder_split, split_in
from pointing.console import warn
from pointing.errors import UserError
from pointing.example import SceneObject
from pointing.images import IMAGE_SUFFIXES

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
    files = [file for file in source.candidates(".txt") if not is_names_file(file)]
    finder = ImageFinder(source, [(file, file.stem) for file in files])
    project = read_project(source, settings)
    classes_in = cache(project.classes_in)
    labelled = []
    outlines: list[tuple[str, str | None]] = []
    for file in files:
        image, has_objects = finder.find(file, *_image_names(file)), _has_objects(file)
        if _is_note(file) and not (isinstance(image, Path) or has_objects):
            continue
        if isinstance(image, Path) or has_objects or source.path.is_file() or _is_empty(file):
            classes = classes_in(file.parent)
            lines = {f"{file}, line {n}": line.split() for n, line in read_lines(file).items()}
            objects = tuple(_read_line(words, classes, where) for where, words in lines.items())
            if not (classes and classes.keypoints):
                outlines += [(where, _other_reading(words)) for where, words in lines.items() if len(words) > 5]
            split = folder_split(file, source.folder)
            labelled.append(LabelledImage(file.stem, image, file, objects, split, relative=True))
        elif not split_in(file.stem):
            source.skipped.add("files: not YOLO labels", file)
    # Some polygons on the image's edge look so by chance, but not all of a set.
    if outlines and all(reading for _, reading in outlines):
        raise UserError("{} may be a polygon, but like every such line it looks like {}".format(*outlines[0]))
    if source.path.is_dir():
        labelled += _backgrounds(labelled)
        _tally_unlabelled(labelled, project, source)
    if not labelled:
        raise UserError(f"{source.path} holds no YOLO label files; import the folder that has the images and labels")
    lists_train = "train" in project.splits.values()
    return [_placed(it, project, lists_train) for it in (labelled if project.classes else _without_names(labelled))]


YOLO = Importer(recognises, read)


def _image_names(file: Path) -> list[str]:
    """In the `images` folder that mirrors its `labels` folder, if it is in one."""
    folder = file.parent.resolve()
    twin = Path(*("images" if part.lower() == "labels" else part for part in folder.parts))
    return [file.stem] if twin == folder else [str(twin / file.stem), file.stem]


def _is_note(file: Path) -> bool:
    """By its name alone, which `license_plate_1.txt` has too."""
    return file.name.lower().startswith(_NOTES)


def _has_objects(file: Path) -> bool:
    """A note may have a row of numbers further down, so it has to begin with one."""
    with file.open("rb") as stream:
        return bool((_LINE.match if _is_note(file) else _LINE.search)(stream.read(1000)))


def _is_empty(file: Path) -> bool:
    """An empty file is an image with no objects, unless it is the list of a split that has no images."""
    return file.stat().st_size == 0 and not split_in(file.stem)


def _other_reading(words: list[str]) -> str | None:
    """What else a line with as many numbers as a polygon could be."""
    flags = [float(word.replace(",", ".")) for word in words[7::3]]
    if flags and len(words) % 3 == 2 and set(flags) <= {0, 1, 2}:
        return "a box and keypoints with visibility flags; give them a kpt_shape in data.yaml"
    if len(words) > 5 and words[-1].isdecimal():
        return "a tracker's output, which ends in a confidence and an id; remove both"
    return None


def _read_line(words: list[str], classes: Classes | None, where: str) -> SceneObject:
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
        reading = _other_reading(words) if stray[0] not in values[:4] else None
        hint = f"; the line looks like {reading}" if reading else ""
        raise UserError(f"{where}: {stray[0]:g} is not a fraction of the image, from 0 to 1{hint}")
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


def _tally_unlabelled(labelled: list[LabelledImage], project: Project, source: Source) -> None:
    """The images of a split's folder with no label files. Their labels may be withheld, so they cannot count as 0."""
    top = source.folder.resolve() if split_in(source.folder.resolve().name) else source.root
    described, first = {image.file for image in labelled}, dict[str, Path]()
    for file in files_under(top):
        if file.suffix.lower() in IMAGE_SUFFIXES and file not in described:
            split = project.splits.get(file) if project.splits else folder_split(file, top)
            if split:
                source.skipped.add("images: their folder has no label files", file)
                first.setdefault(split, file.parent)
    for split, folder in first.items():
        warn(f"the {split} images in {folder} have no label files, so they are left out")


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
