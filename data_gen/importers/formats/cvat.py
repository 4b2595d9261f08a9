"""CVAT for images 1.1: one XML file of `<image>` elements, in pixels. Boxes and ellipses rotate about the centre."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from data_gen.importers.annotations import (
    Importer,
    LabelledImage,
    Point,
    Review,
    merge_grouped_shapes,
    object_around,
    object_from_box,
    object_from_ellipse,
    object_from_line,
    object_from_mask,
    object_from_polygon,
    object_from_rotated_box,
    to_points,
)
from data_gen.importers.files import declared_size, normalize_key, parse_number, read_xml
from data_gen.importers.image_finder import ImageFinder, image_stem
from data_gen.importers.run_lengths import decode_runs
from data_gen.importers.source import ImportSource
from data_gen.importers.splits import file_split, normalize_split_name
from pointing.errors import UserError
from pointing.example import SceneObject

_CUBOID_ATTRIBUTES = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


def recognises(source: ImportSource) -> bool:
    return any(_matches_format(read_xml(file)) for file in source.sample_files(".xml"))


def read(source: ImportSource) -> list[LabelledImage]:
    documents = dict(source.parse_documents(source.candidate_files(".xml"), read_xml, _matches_format, "CVAT XML"))
    references = [
        (file, _image_path(image, _read_subset(root)))
        for file, root in documents.items()
        for image in root.findall("image")
    ]
    finder, labelled_images = ImageFinder(source, references), []
    for file, root in documents.items():
        if root.find("track") is not None:
            raise UserError(f"{file} holds video tracks; export it as `CVAT for images 1.1`")
        if len(root.findall("image")) < len(root.findall(".//image")):
            raise UserError(f"{file} has <image> elements that are not directly inside <annotations>")
        annotated_labels = frozenset(name.text or "" for name in root.findall("meta//labels/label/name")) or None
        subset = _read_subset(root)
        labelled_images += [
            _read_image(file, image, subset, annotated_labels, finder, source) for image in root.findall("image")
        ]
    return labelled_images


CVAT = Importer(recognises, read)


def _matches_format(root: Element) -> bool:
    return root.tag == "annotations"


def _read_subset(root: Element) -> str:
    return root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""


def _image_path(image: Element, subset: str) -> str:
    """Return the path that this image has in an export that includes images."""
    return f"images/{image.get('subset', subset).strip()}/{image.get('name', '')}"


def _read_image(
    file: Path,
    image: Element,
    subset: str,
    annotated_labels: frozenset[str] | None,
    finder: ImageFinder,
    source: ImportSource,
) -> LabelledImage:
    name, subset = image.get("name", ""), image.get("subset", subset).strip()
    if not name:
        raise UserError(f"{file} has an <image> with no name")
    where = f"{file}, image {name}"
    parts: list[tuple[Element, SceneObject]] = []
    crowds = set()
    for index, shape in enumerate(image, 1):
        if shape.tag == "tag":
            source.skipped.add("shapes: tags of a whole image", where)
        elif _is_outside(shape):
            source.skipped.add("shapes: marked as outside the frame", where)
        elif _is_crowd(shape):
            crowds.add(shape.get("label", ""))
        else:
            parts += [(shape, item) for item in _read_shape(shape, f"{where}, shape {index}")]
    objects = _join_groups(parts)
    source.skipped.add("shapes: joined to another of their group", where, len(parts) - len(objects))
    width, height = (parse_number(image.get(side) or "0", f"{where}: {side}") for side in ("width", "height"))
    split = normalize_split_name(subset) or file_split(file, source.folder)
    found = finder.find(file, _image_path(image, subset), split=split)
    return LabelledImage(
        image_stem(name),
        found,
        where,
        objects,
        split,
        declared_size(width, height),
        annotated_labels=annotated_labels,
        uncountable_labels=frozenset(crowds),
        review=_review(image),
    )


def _review(image: Element) -> Review | None:
    """CVAT marks a model's shapes `auto`, edited ones `semi-auto` or `manual`, and uploaded ones `file`."""
    sources = {shape.get("source", "manual").lower() for shape in image}
    if sources - {"auto", "file"}:
        return "reviewed"
    if sources == {"auto"}:
        return "predicted"
    # Our own export has a shape for each point. Other uploads are taken for labels.
    is_like_export = all(shape.tag == "points" and ";" not in shape.get("points", "") for shape in image)
    return "uploaded" if sources and is_like_export else None


def _is_crowd(shape: Element) -> bool:
    flags = [
        flag for flag in shape.findall("attribute") if normalize_key(flag.get("name", "")) in ("iscrowd", "ignore")
    ]
    return any((flag.text or "").strip().lower() in ("1", "true") for flag in flags)


def _join_groups(parts: list[tuple[Element, SceneObject]]) -> tuple[SceneObject, ...]:
    """Within a group and label, polygons and masks are one object with the box around them, and so is a lone point.

    Grouped boxes are not joined, as they are just as often separate objects.
    """
    groups = defaultdict(list)
    for index, (shape, item) in enumerate(parts):
        if shape.get("group_id", "0") not in ("", "0"):
            groups[shape.get("group_id"), item.label].append(index)
    keys, dropped = {}, set()
    for members in groups.values():
        boxes = {index: parts[index][1] for index in members if parts[index][0].tag in ("box", "ellipse")}
        is_pair = len(members) == 2 * len(boxes)
        for index in members:
            shape, item = parts[index]
            around = {n: math.dist((box.x, box.y), (item.x, item.y)) for n, box in boxes.items() if _holds(box, item)}
            box_index = min(around, key=around.__getitem__, default=None)
            if shape.tag in ("polygon", "mask"):
                keys[index] = f"{members[0]} {box_index if len(boxes) > 1 else ''}"
                dropped.add(box_index)
            elif shape.tag in ("points", "skeleton", "polyline") and around and is_pair:
                dropped.add(index)
    return merge_grouped_shapes((keys.get(n), item) for n, (_, item) in enumerate(parts) if n not in dropped)


def _holds(outer: SceneObject, item: SceneObject) -> bool:
    assert outer.box
    return outer.box[0] <= item.x <= outer.box[2] and outer.box[1] <= item.y <= outer.box[3]


def _read_shape(shape: Element, where: str) -> list[SceneObject]:
    def numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name), f"{where}: {name}") for name in names]

    label, angle = shape.get("label", ""), parse_number(shape.get("rotation") or "0", f"{where}: rotation")
    match shape.tag:
        case "points":
            return [SceneObject(x, y, label) for x, y in _read_points(shape, where)]
        case "polygon":
            return [object_from_polygon(label, _read_points(shape, where))]
        case "polyline":
            return [object_from_line(label, _read_points(shape, where))]
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            return [
                object_from_rotated_box(
                    label, (left, top, right, bottom), angle, ((left + right) / 2, (top + bottom) / 2)
                )
            ]
        case "ellipse":
            centre, radii = to_points(numbers("cx", "cy", "rx", "ry"))
            return [object_from_ellipse(label, centre, radii, angle)]
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            runs = [int(run) for run in re.findall(r"\d{1,9}", shape.get("rle", ""))]
            if not (decoded := decode_runs(runs, round(height), round(width))):
                return [object_from_box(label, (left, top, left + width, top + height))]
            mask, row, column = decoded
            return [object_from_mask(label, mask, left + column, top + row)]
        case "cuboid":
            return [object_around(label, to_points(numbers(*_CUBOID_ATTRIBUTES)))]
        case "skeleton":
            joints = [joint for joint in shape.findall("points") if not _is_outside(joint)]
            return [object_around(label, [point for joint in joints for point in _read_points(joint, where)])]
    raise UserError(f"{where} is an unknown kind of shape, <{shape.tag}>")


def _is_outside(shape: Element) -> bool:
    if shape.tag == "skeleton":
        return all(map(_is_outside, shape.findall("points")))
    return shape.get("outside", "").lower() in ("1", "true")


def _read_points(shape: Element, where: str) -> list[Point]:
    points = [point.split(",") for point in shape.get("points", "").rstrip(";").split(";")]
    if any(len(point) != 2 for point in points):
        raise UserError(f"{where}: points is {shape.get('points', '')[:40]!r}, not pairs such as 1.5,2;3,4")
    return [(parse_number(x, f"{where}: an x"), parse_number(y, f"{where}: a y")) for x, y in points]
