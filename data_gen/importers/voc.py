"""Pascal VOC: an XML file for each image, and optionally the splits in `ImageSets/Main`.

Coordinates are taken as the file gives them. Objects marked `difficult` are kept, as they are there to be counted.
"""

import math
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from data_gen.importers.annotations import Importer, LabelledImage, boxed
from data_gen.importers.files import ImageFinder, child, files_in, read_annotation_file, read_lines
from pointing.console import warn
from pointing.errors import UserError
from pointing.example import SceneObject, Size

_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def recognises(path: Path) -> bool:
    return any(_parse(file).tag == "annotation" for file in _annotation_files(path)[:1])


def read(path: Path, images: Path | None) -> list[LabelledImage]:
    files = _annotation_files(path)
    if not files:
        raise UserError(f"{path} holds no XML files")
    folder = files[0].parent
    root = folder.resolve().parent if folder.resolve().name.lower() == "annotations" else folder
    finder = ImageFinder([images] if images else [child(root, "JPEGImages"), child(root, "images"), folder, root])
    labelled = [_read_file(file, finder) for file in files]
    splits = _read_splits(child(child(root, "ImageSets"), "Main"))
    if not splits or path.is_file():
        return labelled
    if unlabelled := sorted(splits.keys() - {image.id for image in labelled}):
        raise UserError(f"ImageSets/Main lists {unlabelled[0]}, but {folder} has no {unlabelled[0]}.xml")
    if unlisted := [image.id for image in labelled if image.id not in splits]:
        warn(
            f"{len(unlisted)} images, such as {unlisted[0]}, are in no list of ImageSets/Main: see the split `unlisted`"
        )
    return [replace(image, split=splits.get(image.id, "unlisted")) for image in labelled]


VOC = Importer(recognises, read)


def _annotation_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".xml" else []
    return files_in(child(path, "Annotations"), ".xml") or files_in(path, ".xml")


def _read_splits(folder: Path) -> dict[str, str]:
    """Each listed image's split. `trainval` gives `train` to those that no other list places."""
    lists = {file.stem.lower(): file for file in files_in(folder, ".txt")}
    splits: dict[str, str] = {}
    for name, split in [*_SPLITS.items(), ("trainval", "train")]:
        for line in read_lines(lists[name]) if name in lists else ():
            image = re.sub(r"\.(jpe?g|png|xml)$", "", PureWindowsPath(line).name, flags=re.IGNORECASE)
            earlier = splits.setdefault(image, split)
            if earlier != split and (name, earlier) != ("trainval", "val"):
                raise UserError(f"{lists[name]}: {image} is also in the {earlier} split")
    return splits


def _parse(file: Path) -> ElementTree.Element:
    try:
        # Expat loads no external entities, and stops entities that expand without bound.
        root = ElementTree.fromstring(read_annotation_file(file))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{file} is not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _read_file(file: Path, finder: ImageFinder) -> LabelledImage:
    root = _parse(file)
    if root.tag != "annotation":
        raise UserError(f"{file} is not Pascal VOC: it starts with <{root.tag}>, not <annotation>")
    objects = tuple(_read_object(item, f"{file}, object {n}") for n, item in enumerate(root.findall("object"), 1))
    if len(objects) < len(root.findall(".//object")):
        raise UserError(f"{file} has <object> elements that are not directly inside <annotation>")
    # Files are often renamed in pairs, which leaves <filename> stale; so the XML file's own name comes first.
    image = finder.find(file, (root.findtext("filename") or "").strip())
    return LabelledImage(file.stem, image, file, objects, declared_size=_read_size(root, file))


def _read_size(root: ElementTree.Element, file: Path) -> Size | None:
    """None where the labelling tool left the size out, or wrote zeros."""
    if not all((root.findtext(f"size/{side}") or "").strip() for side in ("width", "height")):
        return None
    width, height = (round(_number(root, f"size/{side}", str(file))) for side in ("width", "height"))
    return (width, height) if width and height else None


def _read_object(item: ElementTree.Element, where: str) -> SceneObject:
    label = " ".join((item.findtext("name") or "").split())
    if not label:
        raise UserError(f"{where} has no <name>")
    left, top, right, bottom = (_number(item, f"bndbox/{edge}", where) for edge in ("xmin", "ymin", "xmax", "ymax"))
    return boxed(label, (left, top, right, bottom))


def _number(element: ElementTree.Element, tag: str, where: str) -> float:
    text = element.findtext(tag)
    if text is None:
        raise UserError(f"{where} has no <{tag}>")
    if not _NUMBER.fullmatch(text.strip()) or not math.isfinite(float(text)):
        raise UserError(f"{where}: <{tag}> is {text.strip()[:40]!r}, not a number such as 12 or 12.5")
    return float(text)
