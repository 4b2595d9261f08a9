"""Ultralytics YOLO detection: `data.yaml`, and a text file for each image with a square box around each point."""

from collections.abc import Sequence
from pathlib import Path

from pointing.atomic import write_text
from pointing.config import dump_yaml
from pointing.export.annotations.annotated import IMAGE_FOLDER, AnnotatedImage


def write(folder: Path, images: Sequence[AnnotatedImage], labels: Sequence[str]) -> None:
    classes = {label: number for number, label in enumerate(labels)}
    write_text(folder / "data.yaml", dump_yaml({"train": IMAGE_FOLDER, "names": list(labels)}))
    for image in images:
        width, height = image.size
        lines = []
        for item in image.annotations:
            box = item.x / width, item.y / height, item.side / width, item.side / height
            lines.append(f"{classes[item.label]} {' '.join(f'{value:.7f}' for value in box)}\n")
        write_text(folder / "labels" / f"{Path(image.name).stem}.txt", "".join(lines))
