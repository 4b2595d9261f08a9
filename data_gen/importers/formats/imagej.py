"""ImageJ selections: a `.roi` file, or the ROI Manager's `.zip`, for each image. A results table is read as `csv`."""

import re
import struct
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from data_gen.importers.annotations import (
    Importer,
    LabelledImage,
    object_from_box,
    object_from_line,
    object_from_polygon,
    without_lone_label,
)
from data_gen.importers.files import files_in
from data_gen.importers.formats import point_table
from data_gen.importers.image_finder import per_image_annotations
from data_gen.importers.source import ImportSource
from pointing.errors import UserError, import_extra
from pointing.example import SceneObject
from pointing.images import IMAGE_SUFFIXES
from pointing.text_files import MAX_TEXT_BYTES, read_bytes

_SET_NAME = re.compile(r"^roi[_ -]?(set|s)?[_ -]|[_ .-]?roi[_ -]?(set|s)?$", re.IGNORECASE)


def recognises(source: ImportSource) -> bool:
    return any(map(_holds_selections, source.sample_files(".roi", ".zip")))


def read(source: ImportSource) -> list[LabelledImage]:
    files = source.files(".roi", ".zip")
    if not any(map(_holds_selections, files)):
        return point_table.read(source)
    objects = {file: _read_file(file) for file in files if _holds_selections(file)}
    files_by_folder = defaultdict(list)
    for file in objects:
        files_by_folder[file.parent].append(file)

    def image_names(file: Path) -> list[str]:
        beside = files_in(file.parent, *IMAGE_SUFFIXES) if len(files_by_folder[file.parent]) == 1 else []
        only_image = [beside[0].name] if len(beside) == 1 else []
        return [*filter(None, [_SET_NAME.sub("", file.stem)]), file.stem, *only_image]

    return without_lone_label(per_image_annotations(source, objects, image_names), r"group \d+")


IMAGEJ = Importer(recognises, read, is_fallback=True)


def _holds_selections(file: Path) -> bool:
    if file.suffix.lower() == ".roi" or not zipfile.is_zipfile(file):
        return file.suffix.lower() == ".roi"
    with zipfile.ZipFile(file) as archive:
        return bool(_members(archive)) or not archive.namelist()


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    entries = archive.infolist()
    return [
        one for one in entries if one.filename.lower().endswith(".roi") and not Path(one.filename).name.startswith("._")
    ]


def _read_file(file: Path) -> list[SceneObject]:
    roifile = import_extra("roifile", "imagej", "reading ImageJ selections")
    try:
        if file.suffix.lower() == ".roi":
            contents = [read_bytes(file)]
        else:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in _members(archive)) > MAX_TEXT_BYTES:
                    raise UserError(f"{file} unpacks to over the limit of {MAX_TEXT_BYTES:,} bytes")
                contents = list(map(archive.read, _members(archive)))
        selections = list(map(roifile.ImagejRoi.frombytes, contents))
        if len({(roi.position, roi.z_position, roi.t_position) for roi in selections} - {(0, 0, 0)}) > 1:
            raise UserError(f"{file}: the selections lie in several planes; give each plane its own image")
        return [item for roi in selections for item in _read_selection(roi)]
    except (ValueError, TypeError, NotImplementedError, struct.error, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{file} cannot be read as ImageJ selections: {error}") from None


def _read_selection(roi: Any) -> list[SceneObject]:
    """A selection's name is its position, so its label is its `label` property, or else its counter or group."""
    stated = re.search(r"^label: (.+)$", roi.props or "", re.MULTILINE)
    label, kind = stated[1] if stated else f"group {roi.group}", roi.roitype.name
    if kind == "POINT":
        points = roi.coordinates().tolist()
        counters = [0] * len(points) if roi.counters is None or stated else roi.counters.tolist()
        return [
            SceneObject(x, y, f"group {counter}" if counter else label)
            for (x, y), counter in zip(points, counters, strict=True)
        ]
    if roi.composite:
        return [object_from_polygon(label, *(ring.tolist() for ring in roi.coordinates(multi=True)))]
    if kind in ("RECT", "OVAL"):
        return [object_from_box(label, (roi.left, roi.top, roi.right, roi.bottom))]
    is_line = kind in ("LINE", "POLYLINE", "FREELINE", "ANGLE")
    return [(object_from_line if is_line else object_from_polygon)(label, roi.coordinates().tolist())]
