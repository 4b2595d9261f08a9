"""COCO object detection: `annotations/instances_default.json`, with a square box around each point."""

from collections.abc import Sequence
from pathlib import Path

from pointing.atomic import write_json
from pointing.export.annotations.annotated import AnnotatedImage


def write(folder: Path, images: Sequence[AnnotatedImage], labels: Sequence[str]) -> None:
    categories = {label: number for number, label in enumerate(labels, 1)}
    found = [(number, item) for number, image in enumerate(images, 1) for item in image.annotations]
    document = {
        "info": {"description": "Predicted by Pointing"},
        "licenses": [],
        "categories": [{"id": number, "name": label, "supercategory": ""} for label, number in categories.items()],
        "images": [
            {"id": number, "file_name": image.name, "width": image.size[0], "height": image.size[1]}
            for number, image in enumerate(images, 1)
        ],
        "annotations": [
            {
                "id": number,
                "image_id": image_id,
                "category_id": categories[item.label],
                "bbox": [round(item.x - item.side / 2, 3), round(item.y - item.side / 2, 3), item.side, item.side],
                "area": round(item.side**2, 2),
                "segmentation": [],
                "iscrowd": 0,
                "score": item.confidence,
            }
            for number, (image_id, item) in enumerate(found, 1)
        ],
    }
    write_json(folder / "annotations" / "instances_default.json", document)
