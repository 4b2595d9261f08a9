"""Bringing coordinates into pixels of the upright image: from fractions, from microns, or from stored pixels.

Where the files do not settle which frame was meant, a warning names the doubt and the flag that settles it.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from data_gen.importers.annotations import CALIBRATED, PIXELS, UNSTATED, LabelledImage, MissingImage, Point, map_object
from data_gen.importers.source import ImportSource
from pointing.console import note, warn
from pointing.errors import UserError
from pointing.example import Size
from pointing.images.files import Header, ImageFile
from pointing.images.tiff import MICRONS_PER_UNIT

ORIENTATIONS = ("upright", "stored")
EDGE_TOLERANCE_PIXELS = 1
"""A point up to this far outside the image is moved to the edge, because tools disagree on where a pixel begins."""
_MIN_POINTS_TO_JUDGE, _CORNER_SHARE = 12, 0.7
"""Of evenly spread points, this many all lie within this share of both sides once in 5,000 times."""


def to_upright_pixels(labelled_images: list[LabelledImage], source: ImportSource) -> list[LabelledImage]:
    """An image whose header cannot be read is left as it is, and is reported when it is loaded."""
    images, headers = dict(enumerate(labelled_images)), {}
    for index, image in images.items():
        assert not isinstance(image.file, MissingImage)
        with suppress(UserError):
            headers[index] = ImageFile(image.file, "").header()
    images |= _in_pixels({index: images[index] for index in headers}, headers, source.pixel_size)
    if source.pixel_size is None:
        _warn_about_unit({index: images[index] for index in headers if not headers[index].pixel_size}, headers)
    rotated = {index: images[index] for index in headers if headers[index].orientation > 1}
    for index in _in_stored_pixels(rotated, headers, source.orientation):
        images[index] = _turned_upright(images[index], headers[index])
    return [
        _scaled(image, *headers[index].size) if image.normalized and index in headers else image
        for index, image in images.items()
    ]


def _in_pixels(
    images: dict[int, LabelledImage], headers: dict[int, Header], pixel_size: float | None
) -> dict[int, LabelledImage]:
    """The images whose coordinates are lengths, with pixels in their place."""
    if pixel_size is not None:
        if any(image.normalized for image in images.values()):
            raise UserError("--pixel-size is for coordinates in a unit of length, and these are fractions of the image")
        return {index: _scaled(image, 1 / pixel_size, 1 / pixel_size) for index, image in images.items()}
    stated, doubtful = {}, {}
    for index, image in images.items():
        scale = headers[index].pixel_size
        if image.unit in MICRONS_PER_UNIT:
            if scale is None or scale.unit not in MICRONS_PER_UNIT:
                raise UserError(
                    f"{image.origin} has coordinates in {_unit_name(image.unit)}, and its image does not record its "
                    f"scale; give the side of a pixel in {_unit_name(image.unit)} with --pixel-size"
                )
            ratio = MICRONS_PER_UNIT[image.unit] / MICRONS_PER_UNIT[scale.unit]
            stated[index] = _scaled(image, ratio / scale.x, ratio / scale.y)
        elif image.unit in (UNSTATED, CALIBRATED) and scale and (scale.x, scale.y) != (1, 1) and image.objects:
            doubtful[index] = _scaled(image, 1 / scale.x, 1 / scale.y)
    if stated:
        note(f"coordinates are converted to pixels by each image's scale, such as {_scale_of(headers[min(stated)])}")
    if not doubtful or not all(_fits(image, headers[index].size) for index, image in doubtful.items()):
        return stated
    first, scale = images[min(doubtful)], headers[min(doubtful)].pixel_size
    assert scale
    is_calibrated = first.unit == CALIBRATED or not all(_fits(images[index], headers[index].size) for index in doubtful)
    reading = "that unit; if they are pixels, set --pixel-size 1"
    reading = reading if is_calibrated else f"pixels; if they are in that unit, set --pixel-size {scale.x:g}"
    warn(
        f"{first.origin} states no unit, and its image has a scale of {_scale_of(headers[min(doubtful)])}. "
        f"The coordinates are read as {reading}"
    )
    return stated | doubtful if is_calibrated else stated


def _warn_about_unit(images: dict[int, LabelledImage], headers: dict[int, Header]) -> None:
    """Where nothing states a unit or a scale, lengths show only in how the points cover their images."""
    unstated = {index: image for index, image in images.items() if image.unit in (UNSTATED, CALIBRATED)}
    shares = [
        (item.x / headers[index].size[0], item.y / headers[index].size[1])
        for index, image in unstated.items()
        if headers[index].orientation == 1
        for item in image.objects
    ]
    if not shares:
        return
    reach = max(map(max, shares))
    is_in_corner = len(shares) >= _MIN_POINTS_TO_JUDGE and reach < _CORNER_SHARE
    if is_in_corner or reach > 1 / _CORNER_SHARE:
        where = f"only in the top left {reach:.0%} of their images" if is_in_corner else "far outside their images"
        warn(
            f"{next(iter(unstated.values())).origin} states no unit, and the points lie {where}. If they are not "
            "pixels, give the side of a pixel in their unit, such as microns, with --pixel-size"
        )


def _in_stored_pixels(images: dict[int, LabelledImage], headers: dict[int, Header], given: str | None) -> list[int]:
    """Of the images with an EXIF orientation, those that were labelled by a program that ignores it."""
    if given:
        return list(images) if given == "stored" else []
    evidence = {index: _settled_orientation(image, headers[index]) for index, image in images.items()}
    settled = set(evidence.values()) - {None}
    assumed = "stored" if settled == {"stored"} else "upright"
    doubtful = [images[index].id for index in images if evidence[index] is None and images[index].objects]
    if "stored" in settled:
        example = next(images[index].id for index in images if evidence[index] == "stored")
        warn(f"the labels of {example} fit only its stored pixels, so they are turned with its EXIF orientation")
    if doubtful and settled != {"upright"}:
        other = next(name for name in ORIENTATIONS if name != assumed)
        warn(
            f"{len(doubtful)} photos, such as {doubtful[0]}, have an EXIF orientation, and their points are read as "
            f"pixels of the {assumed} image. If a preview shows them off their objects, set --orientation {other}"
        )
    return [index for index in images if (evidence[index] or assumed) == "stored"]


def _settled_orientation(image: LabelledImage, header: Header) -> str | None:
    if header.size == header.stored_size or image.normalized:
        return None
    sizes = dict(zip(ORIENTATIONS, (header.size, header.stored_size), strict=True))
    fitting = [name for name, size in sizes.items() if _fits(image, size)]
    if len(fitting) == 1:
        return fitting[0]
    return next((name for name, size in sizes.items() if size == image.declared_size), None)


def _turned_upright(image: LabelledImage, header: Header) -> LabelledImage:
    turn = partial(_upright_point, header.orientation, (1, 1) if image.normalized else header.stored_size)
    declared = header.size if image.declared_size == header.stored_size else image.declared_size
    return replace(image, objects=tuple(map_object(item, turn) for item in image.objects), declared_size=declared)


def _upright_point(orientation: int, stored_size: Size, x: float, y: float) -> Point:
    x = stored_size[0] - x if orientation in (2, 3, 7, 8) else x
    y = stored_size[1] - y if orientation in (3, 4, 6, 7) else y
    return (y, x) if orientation > 4 else (x, y)


def _scaled(image: LabelledImage, across: float, down: float) -> LabelledImage:
    objects = tuple(map_object(item, lambda x, y: (x * across, y * down)) for item in image.objects)
    return replace(image, objects=objects, unit=PIXELS, normalized=False, was_converted=True)


def _fits(image: LabelledImage, size: Size) -> bool:
    return all(
        item.x <= size[0] + EDGE_TOLERANCE_PIXELS and item.y <= size[1] + EDGE_TOLERANCE_PIXELS
        for item in image.objects
    )


def _unit_name(unit: str) -> str:
    return "microns" if unit == "um" else unit


def _scale_of(header: Header) -> str:
    assert header.pixel_size
    return f"{header.pixel_size.x:g} {_unit_name(header.pixel_size.unit)} a pixel"
