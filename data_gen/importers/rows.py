"""Labelled images as dataset rows: one for each image and label."""

import hashlib
import io
import random
from collections.abc import Iterator, Sequence

from PIL import ExifTags, Image

from data_gen.importers.annotations import LabelledImage
from pointing.errors import UserError
from pointing.example import Example, Size
from pointing.images import decode_image, encode_png, read_image_file

MAX_OBJECTS_PER_IMAGE = 100_000
MOST_ZERO_ROWS = 3
"""Absent labels that an image is asked about. With many labels, more would drown the rows that have objects."""


def rows_of(image: LabelledImage, labels: Sequence[str]) -> Iterator[Example]:
    """`labels` are those that the source marks wherever they occur, so that one with no objects has a count of 0."""
    data, size = _portable(read_image_file(image.path), image)
    _check(image, size)
    present = {item.label for item in image.objects}
    absent = [label for label in labels if label not in present]
    draw = random.Random(hashlib.sha256(image.id.encode()).digest())
    asked = present | set(draw.sample(absent, min(len(absent), MOST_ZERO_ROWS)))
    for label in (label for label in labels if label in asked):
        objects = tuple(item for item in image.objects if item.label == label)
        yield Example(f"{image.id}/{label}", image.id, data, *size, "counting", label, len(objects), objects)


def _portable(data: bytes, image: LabelledImage) -> tuple[bytes, Size]:
    """The file itself if any reader would see the same upright RGB pixels, and else those pixels as a PNG."""
    picture, stored = decode_image(data, image.path), Image.open(io.BytesIO(data))
    upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
    plain = stored.format in ("JPEG", "PNG") and stored.mode == "RGB" and not stored.has_transparency_data
    return data if upright and plain else encode_png(picture), picture.size


def _check(image: LabelledImage, size: Size) -> None:
    width, height = size
    if image.declared_size not in (None, size):
        turned = ", once turned upright" if image.declared_size == (height, width) else ""
        raise UserError(
            "{} declares an image of {}x{}".format(image.source, *image.declared_size or ())
            + f", but {image.path.name} is {width}x{height}{turned}, so its coordinates cannot be trusted"
        )
    if len(image.objects) > MAX_OBJECTS_PER_IMAGE:
        raise UserError(f"{image.source} is over the limit of {MAX_OBJECTS_PER_IMAGE:,} objects in an image")
    for number, item in enumerate(image.objects, 1):
        if not (0 <= item.x <= width and 0 <= item.y <= height):
            raise UserError(
                f"{image.source}, object {number}: ({item.x:g}, {item.y:g}) is off the {width}x{height} image"
            )
    if image.objects and min(size) > 16 and all(item.box and max(item.box) <= 1 for item in image.objects):
        raise UserError(f"{image.source}: every coordinate is between 0 and 1, but pixels are expected")
