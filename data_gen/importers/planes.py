"""Refusing objects that were marked in several planes of a stack, as they cannot all be seen in one image."""

from collections.abc import Collection, Set
from contextlib import suppress
from pathlib import Path

from data_gen.importers.annotations import LabelledImage
from pointing.errors import UserError
from pointing.images.files import ImageFile


def check_one_plane(image: LabelledImage, slices: Collection[int]) -> None:
    """Check ImageJ's slice numbers, which count from 1. Each channel of one plane has a number of its own."""
    if len(set(slices)) < 2:
        return
    channels = 1
    with suppress(UserError):
        channels = ImageFile(image.file, "").header().channels if isinstance(image.file, Path) else 1
    refuse_several_planes({(number - 1) // channels for number in slices}, image.origin)


def refuse_several_planes(planes: Set[object], where: object) -> None:
    if len(planes) > 1:
        raise UserError(f"{where}: the objects lie in several planes; give each plane its own image")
