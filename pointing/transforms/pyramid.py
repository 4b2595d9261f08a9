"""How a model that was trained on crops sees a photo: at one scale, or at each level of an image pyramid.

In a pyramid each level is taught only the objects that have a suitable size there, as in SNIP (Singh and Davis, 2018).
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # Its submodules load on first use.
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pointing.config import Settings
from pointing.config.sections import Flips
from pointing.example import SceneObject

LEVEL_STEP = 2.5
"""Each level is this many times smaller than the one before."""
OVERLAP = 1.2
"""An object within this factor of the size that separates two levels is taught at both."""
_NEIGHBOURS = 7


class Level(Settings):
    """One scale of a pyramid. Sizes are in pixels of the photo."""

    scale: PositiveFloat
    smallest: NonNegativeFloat = 0
    """The size from which an object belongs to this level, and not to the finer one."""
    object_sizes: dict[str, PositiveFloat]
    """The labels that are looked for at this level, each with the typical side of its objects here."""


class CropSettings(Settings):
    """How crops are cut in training. Prediction cuts its tiles in the same way."""

    scale: PositiveFloat
    """Pixels of the model's input for each pixel of the photo, at the finest level."""
    crop_size: PositiveInt
    """The side of a crop, in pixels of the model's input."""
    object_sizes: dict[str, PositiveFloat]
    """The typical side of each label's objects, in pixels of the photo."""
    flips: Flips = "none"
    """The mirrors that the model saw in training, and so may be shown as views."""
    views: PositiveInt = 1
    pyramid: tuple[Level, ...] = ()
    """Every level, from the finest, or none if there is one scale."""

    @property
    def tile(self) -> float:
        """The side of a crop at the finest level, in pixels of the photo."""
        return self.crop_size / self.scale

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.pyramid or (Level(scale=self.scale, object_sizes=self.object_sizes),)

    @property
    def tiles(self) -> list[float]:
        """The side of a crop at each level, in pixels of the photo."""
        return [self.crop_size / level.scale for level in self.levels]

    @property
    def scales(self) -> int:
        """The number of scales from the finest to the coarsest, with any between that have no objects."""
        return 1 + round(math.log(self.scale / self.levels[-1].scale, LEVEL_STEP))

    def levels_of(self, label: str) -> list[int]:
        """The indices of the levels at which a label is looked for. For one that had no objects, all of them."""
        listed = [index for index, level in enumerate(self.pyramid) if label in level.object_sizes]
        return listed or list(range(len(self.pyramid) or 1))

    def taught_at(self, level: int, label: str, objects: Sequence[SceneObject]) -> tuple[SceneObject, ...]:
        """Those of a photo's objects of one label that the model is to point at, at a level.

        The spacing of points is only an upper bound on their objects' size. An object without a box is therefore also
        taught at every finer level.
        """
        if len(own := self.levels_of(label)) == 1:
            return tuple(objects)
        low = 0 if level == own[0] else self.pyramid[level].smallest / OVERLAP
        high = math.inf if level == own[-1] else self.pyramid[level + 1].smallest * OVERLAP
        return tuple(
            item
            for item, side in zip(objects, apparent_sizes(objects), strict=True)
            if not (side < low or (side > high and box_side(item)))
        )


def box_side(item: SceneObject) -> float | None:
    """The mean side of an object's box, or None if it has none with an area."""
    left, top, right, bottom = item.box or (0, 0, 0, 0)
    return (right - left + bottom - top) / 2 if right > left and bottom > top else None


def apparent_sizes(objects: Sequence[SceneObject]) -> np.ndarray:
    """Each object's side: that of its box, or else the median gap between the points around it.

    It is NaN for an object without a box that has too few neighbours to tell.
    """
    sides = np.array([box_side(item) or math.nan for item in objects])
    if not np.isnan(sides).any():
        return sides
    positions, index = np.unique([(item.x, item.y) for item in objects], axis=0, return_inverse=True)
    if len(positions) < _NEIGHBOURS:
        return sides
    distances, neighbours = scipy.spatial.KDTree(positions).query(positions, k=_NEIGHBOURS)
    return np.where(np.isnan(sides), np.median(distances[neighbours, 1], axis=1)[index.ravel()], sides)
