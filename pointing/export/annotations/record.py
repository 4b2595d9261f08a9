"""A record of the exported predictions, by which `pointing import` tells corrected images from untouched ones.

Most formats cannot mark a point as predicted, and none shows that a point was deleted.
"""

from collections.abc import Sequence
from pathlib import Path

from pointing.atomic import write_json
from pointing.export.annotations.annotated import AnnotatedImage

RECORD_NAME = ".predicted-points.json"
"""A hidden file at the top of an export, with a list of [label, x, y] for each image's file name."""


def write_record(folder: Path, images: Sequence[AnnotatedImage]) -> None:
    points = {image.name: [(item.label, item.x, item.y) for item in image.annotations] for image in images}
    write_json(folder / RECORD_NAME, points)
