"""CVAT for images 1.1: one XML file of `<image>` elements, in pixels. Boxes and ellipses turn about their centres."""

from pathlib import Path
from xml.etree.ElementTree import Element

from data_gen.importers.annotations import (
    Importer,
    LabelledImage,
    Point,
    boxed,
    ellipse,
    joined,
    outlined,
    pairs,
    turned_box,
)
from data_gen.importers.files import declared_size, number, read_xml
from data_gen.importers.image_finder import ImageFinder, stem_of
from data_gen.importers.source import Source
from data_gen.importers.splits import file_split, stated_split
from pointing.errors import UserError
from pointing.example import SceneObject

_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


def recognises(source: Source) -> bool:
    return any(_fits(read_xml(file)) for file in source.sample(".xml"))


def read(source: Source) -> list[LabelledImage]:
    documents = dict(source.documents(source.candidates(".xml"), read_xml, _fits, "CVAT XML"))
    named = [(file, _path(image, _subset(root))) for file, root in documents.items() for image in root.findall("image")]
    finder, labelled = ImageFinder(source, named), []
    for file, root in documents.items():
        if root.find("track") is not None:
            raise UserError(f"{file} holds video tracks; export it as `CVAT for images 1.1`")
        if len(root.findall("image")) < len(root.findall(".//image")):
            raise UserError(f"{file} has <image> elements that are not directly inside <annotations>")
        marked = frozenset(name.text or "" for name in root.findall("meta//labels/label/name")) or None
        subset = _subset(root)
        labelled += [_read_image(file, image, subset, marked, finder, source) for image in root.findall("image")]
    return labelled


CVAT = Importer(recognises, read)


def _fits(root: Element) -> bool:
    return root.tag == "annotations"


def _subset(root: Element) -> str:
    return root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""


def _path(image: Element, subset: str) -> str:
    """Where an export with images puts this one."""
    return f"images/{image.get('subset', subset).strip()}/{image.get('name', '')}"


def _read_image(
    file: Path, image: Element, subset: str, marked: frozenset[str] | None, finder: ImageFinder, source: Source
) -> LabelledImage:
    name, subset = image.get("name", ""), image.get("subset", subset).strip()
    if not name:
        raise UserError(f"{file} has an <image> with no name")
    where = f"{file}, image {name}"
    parts: list[tuple[str | None, SceneObject]] = []
    for index, shape in enumerate(image, 1):
        if shape.tag == "tag":
            source.skipped.add("shapes: tags of a whole image", where)
        elif _is_outside(shape):
            source.skipped.add("shapes: marked as outside the frame", where)
        else:
            # Grouped polygons and masks are the parts of one object. Grouped boxes are as often neighbours.
            group = shape.get("group_id", "0") if shape.tag in ("polygon", "mask") else "0"
            parts += [
                (None if group in ("", "0") else group, it) for it in _read_shape(shape, f"{where}, shape {index}")
            ]
    objects = joined(parts)
    source.skipped.add("shapes: joined to another of their group", where, len(parts) - len(objects))
    width, height = (number(image.get(side) or "0", f"{where}: {side}") for side in ("width", "height"))
    split = stated_split(subset) or file_split(file, source.folder)
    found = finder.find(file, _path(image, subset), split=split)
    return LabelledImage(stem_of(name), found, where, objects, split, declared_size(width, height), marked=marked)


def _read_shape(shape: Element, where: str) -> list[SceneObject]:
    def numbers(*names: str) -> list[float]:
        return [number(shape.get(name), f"{where}: {name}") for name in names]

    label, angle = shape.get("label", ""), number(shape.get("rotation") or "0", f"{where}: rotation")
    match shape.tag:
        case "points":
            return [SceneObject(x, y, label) for x, y in _points(shape, where)]
        case "polygon" | "polyline":
            return [outlined(label, _points(shape, where))]
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            return [turned_box(label, (left, top, right, bottom), angle, ((left + right) / 2, (top + bottom) / 2))]
        case "ellipse":
            centre, radii = pairs(numbers("cx", "cy", "rx", "ry"))
            return [ellipse(label, centre, radii, angle)]
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            return [boxed(label, (left, top, left + width, top + height))]
        case "cuboid":
            return [outlined(label, pairs(numbers(*_CUBOID)))]
        case "skeleton":
            joints = [joint for joint in shape.findall("points") if not _is_outside(joint)]
            return [outlined(label, [point for joint in joints for point in _points(joint, where)])]
    raise UserError(f"{where} is an unknown kind of shape, <{shape.tag}>")


def _is_outside(shape: Element) -> bool:
    if shape.tag == "skeleton":
        return all(map(_is_outside, shape.findall("points")))
    return shape.get("outside", "").lower() in ("1", "true")


def _points(shape: Element, where: str) -> list[Point]:
    points = [point.split(",") for point in shape.get("points", "").rstrip(";").split(";")]
    if any(len(point) != 2 for point in points):
        raise UserError(f"{where}: points is {shape.get('points', '')[:40]!r}, not pairs such as 1.5,2;3,4")
    return [(number(x, f"{where}: an x"), number(y, f"{where}: a y")) for x, y in points]
