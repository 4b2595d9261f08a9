"""Masks: for each image a picture of the same size, in which 0 is background and the rest marks objects."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import Importer, LabelledImage, without_lone_label
from data_gen.importers.files import files_under
from data_gen.importers.formats.mask_regions import Mask, read_mask
from data_gen.importers.image_finder import IMAGE_FOLDER, per_image_annotations
from data_gen.importers.source import ImportSource
from pointing.console import note, progress, warn
from pointing.errors import UserError
from pointing.example import SceneObject
from pointing.images import IMAGE_SUFFIXES

MASK_VALUES = ("instances", "classes")

_WORDS = r"(?:masks?|dots?|dotmaps?|labels?|instances?|gt|ground[_ -]?truths?|seg|segmentations?)"
_FOLDER = re.compile(rf"(.*[_ -])?({_WORDS}|annotations?)([_ -].*)?", re.IGNORECASE)
_SUFFIX = re.compile(rf"(?:(?:[_ .-]cp)?[_ .-]|(?<=\d)){_WORDS}$", re.IGNORECASE)
_PREFIX = re.compile(r"^(?:mask|label|gt)[_ -]?(?=\d)|^mask[_ -]", re.IGNORECASE)
_MAX_CLASSES = 50


def recognises(source: ImportSource) -> bool:
    return bool(_mask_files(source))


def read(source: ImportSource) -> list[LabelledImage]:
    files = _mask_files(source) or (source.files(*IMAGE_SUFFIXES) if source.images else [])
    if not files:
        raise UserError(f"{source.path} has no folder such as masks/ or dots/, and no file such as NAME_mask.png")
    groups: defaultdict[Path, list[Path]] = defaultdict(list)
    for file in files:
        groups[file.parent if _has_one_object(file) else file].append(file)
    # An image's first mask stands for all of its masks.
    masks = {group[0]: read_mask(group) for group in progress(groups.values(), "read masks", unit="images")}
    meaning = source.mask_values or _infer_meaning(list(masks.values()), source)
    regions = [region for mask in masks.values() for found in mask.regions.values() for region in found]
    # If nearly every region is one pixel, two pixels that touch are two dots.
    are_dots = sum(region.area for region in regions) <= 1.5 * len(regions)
    objects = {
        file: _objects(mask, "instances" if _has_one_object(file) else meaning, are_dots)
        for file, mask in masks.items()
    }
    images = per_image_annotations(source, objects, _image_names)
    images = [replace(image, declared_size=mask.size) for mask, image in zip(masks.values(), images, strict=True)]
    return without_lone_label(images, r"class \d+")


MASKS = Importer(recognises, read, is_fallback=True)


def _mask_files(source: ImportSource) -> list[Path]:
    """The images that are in a folder of masks or are named as masks, unless all of the dataset's images are."""
    files, root = source.files(*IMAGE_SUFFIXES), source.root
    top = root.parent if source.images else root
    in_folder = [file for file in files if _is_mask_folder(file.parent.resolve().parts[len(top.parts) :])]
    named = [file for file in files if _SUFFIX.search(file.stem) or _PREFIX.match(file.stem)]
    if not (in_folder or named) or source.images:
        return in_folder or named
    num_images = sum(file.suffix.lower() in IMAGE_SUFFIXES for file in files_under(root))
    return next((masks for masks in (in_folder, named) if 0 < len(masks) < num_images), [])


def _is_mask_folder(parts: tuple[str, ...]) -> bool:
    """The innermost telling name decides, as `cell_seg/images` holds no masks."""
    telling = [part for part in parts if _FOLDER.fullmatch(part) or IMAGE_FOLDER.fullmatch(part)]
    return bool(telling and _FOLDER.fullmatch(telling[-1]))


def _has_one_object(file: Path) -> bool:
    """Whether it is one of `ID/masks/*` beside `ID/images/ID.png`, as in the 2018 Data Science Bowl."""
    sample = file.parent.resolve().parent
    if file.parent.name.lower() != "masks" or sample.name in file.stem:
        return False
    return any((sample / "images" / (sample.name + suffix)).is_file() for suffix in (".png", ".tif", ".jpg"))


def _image_names(file: Path) -> list[str]:
    if _has_one_object(file):
        return [file.parent.resolve().parent.name]
    stem = _PREFIX.sub("", _SUFFIX.sub("", file.stem))
    # The VGG cells set pairs 001dots.png with 001cell.png.
    forms = "{}cell", "{}_img", "{}_image", "{}_rgb", "img_{}", "image_{}", "img{}", "image{}"
    # The last name is the one that a message gives.
    return [_SUFFIX.sub("", file.stem), file.stem, stem, *(form.format(stem) for form in forms), stem]


def _infer_meaning(masks: list[Mask], source: ImportSource) -> str | None:
    """Each object has a number of its own, unless numbers recur in separate regions. None means binary masks."""
    pieces = [len(found) for mask in masks if len(mask.regions) > 1 for found in mask.regions.values()]
    if not pieces:
        note("the masks have one value, so each connected region is one object")
        return None
    recurring = sum(count > 1 for count in pieces)
    if 4 * recurring <= len(pieces):
        if recurring:
            warn(
                f"{recurring} of the masks' values lie in separate regions, which are taken for parts of one object; "
                "if the values are classes, set --mask-values classes"
            )
        return "instances"
    doubt = "if each value is one object, set --mask-values instances"
    if (num_values := len({value for mask in masks for value in mask.regions})) > _MAX_CLASSES:
        raise UserError(f"the masks in {source.path} have {num_values} recurring values, as blurred ones do; {doubt}")
    warn(f"the masks' values recur, so each is taken for a class, whose objects count as one if they touch; {doubt}")
    return "classes"


def _objects(mask: Mask, meaning: str | None, are_dots: bool) -> list[SceneObject]:
    objects: list[SceneObject] = []
    for value, regions in mask.regions.items():
        if meaning == "instances":
            largest, *others = sorted(regions, key=lambda region: -region.area)
            objects.append(largest.joined_with(others))
        else:
            found = [item for region in regions for item in (are_dots and region.dots) or [region.item]]
            objects += [replace(item, label=f"class {value}") for item in found] if meaning else found
    return objects
