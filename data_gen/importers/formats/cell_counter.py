"""Fiji's Cell Counter: an XML file of markers for each image. They are in pixels, whatever calibration it states."""

from pathlib import Path
from xml.etree.ElementTree import Element

from data_gen.importers.annotations import Importer, LabelledImage, without_lone_label
from data_gen.importers.files import parse_number, read_xml
from data_gen.importers.image_finder import per_image_annotations
from data_gen.importers.source import ImportSource
from pointing.errors import UserError
from pointing.example import SceneObject


def recognises(source: ImportSource) -> bool:
    return any(_matches_format(read_xml(file)) for file in source.sample_files(".xml"))


def read(source: ImportSource) -> list[LabelledImage]:
    roots = dict(source.parse_documents(source.candidate_files(".xml"), read_xml, _matches_format, "Cell Counter XML"))

    def image_names(file: Path) -> list[str]:
        stated = (roots[file].findtext("image_properties/image_filename") or "").strip()
        return [*filter(None, [stated]), file.stem.removeprefix("CellCounter_")]

    objects = {file: _read_markers(file, root) for file, root in roots.items()}
    return without_lone_label(per_image_annotations(source, objects, image_names), r"type \d+")


CELL_COUNTER = Importer(recognises, read, is_fallback=True)


def _matches_format(root: Element) -> bool:
    return root.tag == "cellcounter_marker_file"


def _read_markers(file: Path, root: Element) -> list[SceneObject]:
    objects = []
    for kind in root.iter("marker_type"):
        label = (kind.findtext("name") or "").strip() or f"Type {(kind.findtext('type') or '').strip()}"
        markers = kind.findall("marker")
        if len({(marker.findtext("markerz") or "").strip() for marker in markers}) > 1:
            raise UserError(f"{file}: the {label} markers lie in several planes; give each plane its own image")
        for number, marker in enumerate(markers, 1):
            x, y = (
                parse_number(marker.findtext(f"marker{axis}"), f"{file}: {label} {number}, {axis}") for axis in "xy"
            )
            objects.append(SceneObject(x, y, label))
    return objects
