"""Label Studio pre-annotations: `tasks.json` with keypoints as `predictions`, and the labelling config for them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from pointing.atomic import write_json
from pointing.export.annotations.annotated import IMAGE_FOLDER, AnnotatedImage

_CONTROL, _IMAGE = "points", "image"


def write(folder: Path, images: Sequence[AnnotatedImage], labels: Sequence[str]) -> None:
    write_json(folder / "tasks.json", list(map(_task, images)))
    view = Element("View")
    control = SubElement(view, "KeyPointLabels", name=_CONTROL, toName=_IMAGE)
    for label in labels:
        SubElement(control, "Label", value=label)
    SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}", zoom="true")
    indent(view)
    ElementTree(view).write(folder / "labeling_config.xml", encoding="utf-8")


def _task(image: AnnotatedImage) -> dict[str, Any]:
    width, height = image.size
    shared = {"type": "keypointlabels", "from_name": _CONTROL, "to_name": _IMAGE, "image_rotation": 0}
    shared |= {"original_width": width, "original_height": height}
    results = [
        shared
        | {
            "id": f"point-{number}",
            "score": item.confidence,
            "value": {
                "x": 100 * item.x / width,
                "y": 100 * item.y / height,
                "width": 0.5,
                "keypointlabels": [item.label],
            },
        }
        for number, item in enumerate(image.annotations, 1)
    ]
    return {
        "data": {_IMAGE: f"/data/local-files/?d={IMAGE_FOLDER}/{quote(image.name)}"},
        "predictions": [{"model_version": "pointing", "result": results}],
    }
