"""CVAT for images 1.1: `annotations.xml`, with a `<points>` shape for each point, so each can be deleted by itself."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from pointing.export.annotations.annotated import AnnotatedImage


def write(folder: Path, images: Sequence[AnnotatedImage], labels: Sequence[str]) -> None:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    listed = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for label in labels:
        SubElement(SubElement(listed, "label"), "name").text = label
    for number, image in enumerate(images):
        width, height = map(str, image.size)
        element = SubElement(root, "image", id=str(number), name=image.name, width=width, height=height)
        for item in image.annotations:
            position = f"{item.x:.2f},{item.y:.2f}"
            SubElement(element, "points", label=item.label, source="auto", occluded="0", points=position, z_order="0")
    indent(root)
    ElementTree(root).write(folder / "annotations.xml", encoding="utf-8", xml_declaration=True)
