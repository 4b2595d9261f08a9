"""Masks: for each image a picture of the same size, in which 0 is background and the rest marks objects."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy

from data_gen.importers.annotations import UNLABELLED, Importer, LabelledImage, object_from_mask
from data_gen.importers.image_finder import per_image_annotations
from data_gen.importers.source import ImportSource
from pointing.console import note, progress, warn
from pointing.errors import UserError
from pointing.example import SceneObject, Size
from pointing.images import IMAGE_SUFFIXES
from pointing.images.files import ImageFile

_WORDS = r"(?:masks?|dots?|dotmaps?|labels?|instances?|gt|ground[_ -]?truths?|seg|segmentations?)"
_FOLDER = re.compile(rf"(.*[_ -])?{_WORDS}([_ -].*)?", re.IGNORECASE)
_SUFFIX = re.compile(rf"(?:(?:[_ .-]cp)?[_ .-]|(?<=\d)){_WORDS}$", re.IGNORECASE)
_MAX_DOT_SIDE = 3
_MAX_CLASSES = 50

Regions = dict[int, list[SceneObject]]
"""For each value of a mask, its connected regions."""


def recognises(source: ImportSource) -> bool:
    return bool(_mask_files(source))


def read(source: ImportSource) -> list[LabelledImage]:
    files = _mask_files(source) or (source.files(*IMAGE_SUFFIXES) if source.images else [])
    if not files:
        raise UserError(f"{source.path} has no folder such as masks/ or dots/, and no file such as NAME_mask.png")
    masks = {file: _read_mask(file) for file in progress(files, "read masks", unit="masks")}
    with_values = [regions for regions, _ in masks.values() if len(regions) > 1]
    pieces = [len(found) for regions in with_values for found in regions.values()]
    # Each object has a number of its own, unless numbers recur in separate regions.
    has_classes = 4 * sum(count > 1 for count in pieces) > len(pieces)
    if has_classes:
        values = {value for regions, _ in masks.values() for value in regions}
        if len(values) > _MAX_CLASSES:
            raise UserError(f"the masks in {source.path} have {len(values)} recurring values; were they blurred?")
        warn("the masks' values recur, so each is taken for a class, and objects of a class that touch count as one")
    elif not with_values:
        note("the masks have one value, so each connected region is one object")
    objects = {file: _objects(regions, has_classes) for file, (regions, _) in masks.items()}
    images = per_image_annotations(source, objects, _image_names)
    return [replace(image, declared_size=masks[file][1]) for file, image in zip(objects, images, strict=True)]


MASKS = Importer(recognises, read, is_fallback=True)


def _mask_files(source: ImportSource) -> list[Path]:
    """The images that are in a folder of masks or are named as masks, unless all of the dataset's images are."""
    files, root = source.files(*IMAGE_SUFFIXES), source.root
    named = [file for file in files if _SUFFIX.search(file.stem)]
    in_folder = [file for file in files if any(map(_FOLDER.fullmatch, file.resolve().parent.parts[len(root.parts) :]))]
    return in_folder or named


def _image_names(file: Path) -> list[str]:
    stem = _SUFFIX.sub("", file.stem)
    # The VGG cells set pairs 001dots.png with 001cell.png.
    return list(dict.fromkeys([stem, file.stem, *(stem + end for end in ("cell", "_img", "_image"))]))


def _read_mask(file: Path) -> tuple[Regions, Size]:
    image = ImageFile(file, file)
    header, values = image.header(), image.values()
    if header.is_stack or (values.dtype.kind == "f" and (values % 1).any()):
        raise UserError(f"{file} is {'a stack' if header.is_stack else 'a density map'}, not a mask of one image")
    colors = values[..., :3] if values.shape[-1] > 2 else values[..., :1]
    if header.format == "JPEG":
        # Compression has blurred it.
        mask = (colors.max(-1) > colors.max() / 2).astype(np.int64) * (colors.max() > 32)
    elif (colors == colors[..., :1]).all():
        mask = colors[..., 0].astype(np.int64)
    else:
        mask = colors.astype(np.int64) @ [65536, 256, 1]
    if (median := np.median(mask)) and np.count_nonzero(mask == median) > 0.8 * mask.size:
        raise UserError(f"most of {file} has the value {median:.0f}, but a mask's background must be 0, or black")
    numbers, dense = np.unique(np.append(mask, 0).clip(min=0), return_inverse=True)
    dense = dense[:-1].reshape(mask.shape)
    windows = zip(numbers[1:].tolist(), scipy.ndimage.find_objects(dense), strict=True)
    regions = {value: _regions(dense[window] == index, window) for index, (value, window) in enumerate(windows, 1)}
    return regions, header.stored_size


def _regions(mask: np.ndarray, window: tuple[slice, ...]) -> list[SceneObject]:
    labelled, count = scipy.ndimage.label(mask, np.ones((3, 3)))
    top, left = window[0].start, window[1].start
    if np.count_nonzero(mask) < 1.5 * count:
        # Nearly every region is one pixel, so two pixels that touch are two dots.
        return [SceneObject(left + x + 0.5, top + y + 0.5, UNLABELLED) for y, x in np.argwhere(mask).tolist()]
    found = [
        object_from_mask(UNLABELLED, labelled[rows, columns] == index, left + columns.start, top + rows.start)
        for index, (rows, columns) in enumerate(scipy.ndimage.find_objects(labelled), 1)
    ]
    return [item if _side(item) > _MAX_DOT_SIDE else replace(item, box=None) for item in found]


def _objects(regions: Regions, has_classes: bool) -> list[SceneObject]:
    if has_classes:
        return [replace(item, label=f"class {value}") for value, found in regions.items() for item in found]
    return next(iter(regions.values())) if len(regions) == 1 else [max(found, key=_side) for found in regions.values()]


def _side(item: SceneObject) -> float:
    return max(item.box[2] - item.box[0], item.box[3] - item.box[1]) if item.box else 0
