"""Reading a mask file into the connected regions of each of its values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy

from data_gen.importers.annotations import UNLABELLED, object_around, object_from_mask, to_points
from pointing.errors import UserError
from pointing.example import SceneObject, Size
from pointing.images.files import ImageFile

_MAX_DOT_SIDE = 3


@dataclass(frozen=True)
class Region:
    item: SceneObject
    area: int
    dots: tuple[SceneObject, ...]
    """An object for each pixel, if the region is small enough to be a few dots that touch."""

    def joined_with(self, others: Sequence["Region"]) -> SceneObject:
        """Return this region's object, with a box that also holds the other parts of it."""
        corners = [point for region in (self, *others) for point in to_points(region.item.box or ())]
        return replace(self.item, box=object_around("", corners).box) if corners else self.item


@dataclass(frozen=True)
class Mask:
    size: Size
    regions: dict[int, list[Region]]
    """For each value, its connected regions."""


def read_mask(files: Sequence[Path]) -> Mask:
    """Read the mask of one image. If it has several files, each is one value."""
    masks = list(map(_read_file, files))
    if len(masks) == 1:
        return masks[0]
    if len({mask.size for mask in masks}) > 1:
        raise UserError(f"the masks in {files[0].parent} differ in size")
    regions = ([region for found in mask.regions.values() for region in found] for mask in masks)
    return Mask(masks[0].size, dict(enumerate(filter(None, regions), 1)))


def _read_file(file: Path) -> Mask:
    values = _read_values(file)
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    if (median := np.median(border)) and np.mean(border == median) > 0.8:
        raise UserError(f"the edge of {file} has the value {median:.0f}, but a mask's background must be 0, or black")
    numbers, dense = np.unique(np.append(values, 0).clip(min=0), return_inverse=True)
    dense = dense[:-1].reshape(values.shape)
    windows = zip(numbers[1:].tolist(), scipy.ndimage.find_objects(dense), strict=True)
    regions = {value: _regions(dense[window] == index, window) for index, (value, window) in enumerate(windows, 1)}
    return Mask((values.shape[1], values.shape[0]), regions)


def _read_values(file: Path) -> np.ndarray:
    """One whole number for each pixel, with 0 for black and for transparent pixels."""
    image = ImageFile(file, file)
    header, bands = image.header(), image.values()
    if header.is_stack or (bands.dtype.kind == "f" and (bands % 1).any()):
        raise UserError(f"{file} is {'a stack' if header.is_stack else 'a density map'}, not a mask of one image")
    colors = bands[..., :3] if bands.shape[-1] > 2 else bands[..., :1]
    if header.format == "JPEG":
        # Compression has blurred it.
        return (colors.max(-1) > colors.max() / 2).astype(np.int64) * (colors.max() > 32)
    if (colors == colors[..., :1]).all():
        values = colors[..., 0].astype(np.int64)
    else:
        base = 1 << min(8 * colors.itemsize, 16)
        values = colors.astype(np.int64) @ np.array([base**2, base, 1], np.int64)
    if bands.shape[-1] in (2, 4) and not (alpha := bands[..., -1]).all() and alpha.any():
        # Objects are painted on a transparent layer, so black is a colour like any other.
        return np.where(alpha > alpha.max() / 2, np.where(values, values, values.max() + 1), 0)
    return values


def _regions(mask: np.ndarray, window: tuple[slice, ...]) -> list[Region]:
    labelled, _ = scipy.ndimage.label(mask, np.ones((3, 3)))
    regions = []
    for index, (rows, columns) in enumerate(scipy.ndimage.find_objects(labelled), 1):
        pixels = labelled[rows, columns] == index
        left, top = window[1].start + columns.start, window[0].start + rows.start
        item = object_from_mask(UNLABELLED, pixels, left, top)
        is_small = max(pixels.shape) <= _MAX_DOT_SIDE
        places = np.argwhere(pixels).tolist() if is_small else []
        dots = tuple(SceneObject(left + x + 0.5, top + y + 0.5, UNLABELLED) for y, x in places)
        regions.append(Region(replace(item, box=None) if is_small else item, int(pixels.sum()), dots))
    return regions
