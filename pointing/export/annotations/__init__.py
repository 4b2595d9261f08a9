"""Predicted points as files for a labelling tool. To add a format, write its file and list it here."""

import itertools
import math
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from pointing.atomic import atomic_output, write_json
from pointing.config import read_json
from pointing.console import note, progress, warn
from pointing.export.annotations import coco, cvat, imagej, label_studio, yolo
from pointing.export.annotations.annotated import IMAGE_FOLDER, AnnotatedImage, Annotation, without_controls
from pointing.export.annotations.record import write_record
from pointing.images import MAX_STORED_PIXELS, ImageReader
from pointing.inference.image_files import distinct_names
from pointing.inference.prediction_folder import PredictionFolder
from pointing.inference.prediction_tables import PredictedImage
from pointing.transforms import CropSettings

ANNOTATION_WRITERS: dict[str, Callable[[Path, Sequence[AnnotatedImage], Sequence[str]], None]] = {
    "coco": coco.write,
    "yolo": yolo.write,
    "cvat": cvat.write,
    "label-studio": label_studio.write,
    "imagej": imagej.write,
}
DEFAULT_BOX_SHARE = 0.03
"""A box's side as a share of the image's longer side, if the checkpoint does not know its objects' size."""
_RESERVED_FOLDER = re.compile(r"(?<![^/])(images|labels|([^/]*[_ -])?(masks?|segmentation))(?=/)", re.IGNORECASE)
"""Folders that mislead a reader which pairs each image with a file of annotations by their paths."""


def export_new_images(
    file_format: str, output: PredictionFolder, labels: Sequence[str], reader: ImageReader, crops: CropSettings | None
) -> None:
    """Export the images that no export in `output` has yet, to `FORMAT` or else to `FORMAT-2` and onwards.

    An export is never written to again, because the user may have corrected it.
    """
    listing = f".{file_format}-images.json"
    exported = {tuple(item) for file in output.folder.glob(f"*/{listing}") for item in read_json(file)["images"]}
    new = {}
    for name, image in output.finished():
        if image.status != "ok":
            warn(f"{image.path} has a reply that is {image.status}, so it is not exported")
        elif (name, output.stamps[name]) not in exported:
            new[name] = image
    if not new:
        note(f"there are no new images to export for {file_format}")
        return
    names = itertools.chain([file_format], (f"{file_format}-{number}" for number in itertools.count(2)))
    folder = next(output.folder / name for name in names if not os.path.lexists(output.folder / name))
    with atomic_output(folder) as draft:
        export_annotations(file_format, draft, new, labels, reader, crops)
        write_json(draft / listing, {"images": [(name, output.stamps[name]) for name in new]})
    note(f"{file_format} files for {len(new)} {'more ' if exported else ''}images: {folder}{os.sep}")


def export_annotations(
    file_format: str,
    folder: Path,
    predictions: Mapping[str, PredictedImage],
    labels: Sequence[str],
    reader: ImageReader,
    crops: CropSettings | None,
) -> None:
    """Write the points and an upright 8-bit copy of each image, which any tool shows alike, in a new folder.

    The keys of `predictions` are the images' paths in their tree, which the export keeps.
    """
    # Some formats name a file after its image's stem, so images must differ in more than their suffix.
    names = [PurePosixPath(name).with_suffix(".png").as_posix() for name in predictions]
    if file_format in ("yolo", "imagej"):
        names = [_RESERVED_FOLDER.sub(r"\1_", name) for name in names]
    stems = [name.removesuffix(".png") for name in distinct_names(names)]
    images = []
    for stem, predicted in zip(stems, progress(predictions.values(), "export", unit="images"), strict=True):
        name = _copy_image(predicted, folder / IMAGE_FOLDER, stem, reader)
        images.append(AnnotatedImage(name, predicted.size, _annotations(predicted, crops)))
    ANNOTATION_WRITERS[file_format](folder, images, list(map(without_controls, labels)))
    write_record(folder, images)


def _copy_image(predicted: PredictedImage, folder: Path, stem: str, reader: ImageReader) -> str:
    (folder / stem).parent.mkdir(parents=True, exist_ok=True)
    if math.prod(predicted.size) > MAX_STORED_PIXELS:
        shutil.copyfile(predicted.path, folder / (name := stem + predicted.path.suffix))
        return name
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
