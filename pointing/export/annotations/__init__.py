"""Predicted points as files for a labelling tool. To add a format, write its file and list it here."""

import math
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pointing.atomic import atomic_output, remove
from pointing.console import note, progress, warn
from pointing.export.annotations import coco, cvat, imagej, label_studio, yolo
from pointing.export.annotations.annotated import IMAGE_FOLDER, AnnotatedImage, Annotation, without_controls
from pointing.export.annotations.record import write_record
from pointing.images import MAX_STORED_PIXELS, ImageReader
from pointing.inference.prediction_folder import PredictedImage
from pointing.runs.checkpoint import CropSettings
from pointing.text_files import file_name_as_text

ANNOTATION_WRITERS: dict[str, Callable[[Path, Sequence[AnnotatedImage], Sequence[str]], None]] = {
    "coco": coco.write,
    "yolo": yolo.write,
    "cvat": cvat.write,
    "label-studio": label_studio.write,
    "imagej": imagej.write,
}
DEFAULT_BOX_SHARE = 0.03
"""A box's side as a share of the image's longer side, if the checkpoint does not know its objects' size."""


def export_annotations(
    file_format: str,
    folder: Path,
    predictions: Iterable[PredictedImage],
    labels: Sequence[str],
    reader: ImageReader,
    crops: CropSettings | None,
) -> None:
    """Write `folder` anew, with the points and an upright 8-bit copy of each image, which any tool shows alike."""
    images: dict[str, AnnotatedImage] = {}
    with atomic_output(folder) as draft:
        (draft / IMAGE_FOLDER).mkdir(parents=True)
        for predicted in progress(predictions, f"export {file_format}", unit="images"):
            if predicted.status != "ok":
                warn(f"{predicted.path} has a reply that is {predicted.status}, so it is not exported")
                continue
            stem = without_controls(file_name_as_text(predicted.path.stem), "_")
            while stem.casefold() in images:
                stem += f"-{len(images) + 1}"
            name = _copy_image(predicted, draft / IMAGE_FOLDER, stem, reader)
            images[stem.casefold()] = AnnotatedImage(name, predicted.size, _annotations(predicted, crops))
        ANNOTATION_WRITERS[file_format](draft, list(images.values()), list(map(without_controls, labels)))
        write_record(draft, list(images.values()))
        remove(folder)
    note(f"{file_format} files: {folder}{os.sep}")


def _copy_image(predicted: PredictedImage, folder: Path, stem: str, reader: ImageReader) -> str:
    if math.prod(predicted.size) > MAX_STORED_PIXELS:
        return Path(shutil.copyfile(predicted.path, folder / (stem + predicted.path.suffix))).name
    data, _ = reader.portable(predicted.path)
    name = stem + (".png" if data.startswith(b"\x89PNG") else ".jpg")
    (folder / name).write_bytes(data)
    return name


def _annotations(predicted: PredictedImage, crops: CropSettings | None) -> list[Annotation]:
    (width, height), sizes = predicted.size, crops.object_sizes if crops else {}
    return [
        Annotation(
            without_controls(label),
            min(max(point.x, 0), width),
            min(max(point.y, 0), height),
            round(min(sizes.get(label, DEFAULT_BOX_SHARE * max(width, height)), width, height), 2),
            1.0 if point.confidence is None else point.confidence,
        )
        for label, reply in predicted.replies.items()
        for point in reply.points
    ]
