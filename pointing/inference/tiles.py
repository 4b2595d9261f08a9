"""Cutting a photo into overlapping tiles, at one or more scales, and in mirrored and shifted views."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from PIL import Image

from pointing.config.sections import MAX_VIEWS, MIN_TILE, Flips
from pointing.errors import UserError
from pointing.example import Size
from pointing.runs.checkpoint import CheckpointInfo
from pointing.transforms import Warp, mirror_axes, shrink

OVERLAP = 0.25
"""The least share of a tile's side that it has in common with its neighbour, when points are merged."""
MAX_TILES = 500_000

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True)
class Tile:
    """A rectangle of a photo, in its pixels. It may hang over the photo's edge."""

    view: int
    centre: tuple[float, float]
    extent: tuple[float, float]
    mirror: tuple[bool, bool]
    level: int = 0


@dataclass(frozen=True)
class Tiling:
    """The settings that determine how a photo is cut into tiles."""

    side: float | None
    """A tile's side in pixels of the photo. None: each view is the whole photo."""
    resolution: int | None = None
    """The side that each tile is resampled to. None leaves its size to the model's processor."""
    views: int = 1
    flips: Flips = "none"
    overlap: float = OVERLAP
    """With 0, the tiles of a view partition the photo, so that their totals can be added up. They are then
    stretched or squeezed to fit it, because a model that cannot point miscounts tiles that are mostly padding."""
    padding: str | None = None
    """The colour of a tile beyond the photo's edge. None is that of training crops."""
    coarser: tuple[float, ...] = ()
    """For each further level of a pyramid, how many times as large its tiles are. The other fields are the finest's."""

    @property
    def scale(self) -> float:
        return self.resolution / self.side if self.resolution and self.side else 1.0

    def to_json(self) -> dict[str, Any]:
        values = asdict(self)
        return values | {"coarser": list(self.coarser)} if values.pop("coarser") else values

    def level(self, index: int) -> "Tiling":
        """The tiling of one level alone. In a pyramid it has half of the views, to pay for the further tiles."""
        if not self.coarser:
            return self
        side = self.side and self.side * (1, *self.coarser)[index]
        return replace(self, side=side, views=math.ceil(self.views / 2), coarser=())

    def leaves_whole(self, size: Size) -> bool:
        """Whether the only tile of an image of this size is the image itself."""
        return self.views == 1 and self.resolution is None and max(size) <= (self.side or math.inf)

    def check(self, size: Size) -> None:
        """Refuse an image that would make too many tiles."""
        strides = np.array(self._extent(size)) * (1 - self.overlap)
        if self.views * np.ceil(size / strides).prod() > MAX_TILES:
            raise UserError(f"{size[0]}x{size[1]} pixels make over {MAX_TILES:,} tiles; raise --tile or lower --views")

    def tiles(self, size: Size) -> list[Tile]:
        """Every tile of every level and view. View 0 is not mirrored, and starts at the photo's top left corner."""
        self.check(size)
        return [tile for index in range(1 + len(self.coarser)) for tile in self.level(index).level_tiles(size, index)]

    def level_tiles(self, size: Size, level: int) -> list[Tile]:
        """The tiles of a tiling with one level, which is `level` of its pyramid."""
        extent = self._extent(size)
        horizontal, vertical = ([False, True][: 1 + allowed] for allowed in mirror_axes(self.flips))
        distinct = [(across, down) for down in vertical for across in horizontal]
        # A partition is not shifted, so it has only as many different views as mirrors.
        mirrors = itertools.cycle(distinct) if self.overlap else distinct
        return [
            Tile(view, (x, y), extent, mirror, level)
            for view, mirror in zip(range(self.views), mirrors, strict=False)
            for y in self._centres(size[1], extent[1], view)
            for x in self._centres(size[0], extent[0], view)
        ]

    def cut(self, image: Image.Image, tiles: list[Tile]) -> Iterator[Image.Image]:
        """The pixels of each tile, resampled as training crops are."""
        size = self.picture_size(image.size)
        for level, group in itertools.groupby(tiles, attrgetter("level")):
            smaller = shrink(image, self.level(level).scale)
            for tile in group:
                warp = Warp.around(tile.centre, size, np.divide(size, tile.extent), mirror=tile.mirror)
                yield warp.image(smaller, image.size, self.padding)

    def picture_size(self, size: Size) -> Size:
        """The size of what `cut` makes of each tile of a photo of `size`."""
        width, height = self._extent(size)
        return (self.resolution, self.resolution) if self.resolution else (round(width), round(height))

    def to_photo(self, tile: Tile, positions: np.ndarray) -> np.ndarray:
        """Map (points, 2) positions in a tile's picture to the photo."""
        offsets = positions / self.level(tile.level).scale - np.array(tile.extent) / 2
        return tile.centre + np.where(tile.mirror, -offsets, offsets)

    def _extent(self, size: Size) -> tuple[float, float]:
        def along(length: int) -> float:
            side = self.side or length
            if length <= side:
                return side if self.resolution else length
            return side if self.overlap else length / round(length / side)

        return along(size[0]), along(size[1])

    def _centres(self, length: int, extent: float, view: int) -> list[float]:
        if length <= extent:
            return [length / 2]
        if not self.overlap:
            return [(index + 0.5) * extent for index in range(round(length / extent))]
        # Later views hang further over the edges, by amounts that spread evenly however many there are.
        before, after = (view * step % 1 * OVERLAP * extent for step in (_GOLDEN, _GOLDEN**2))
        first, last = extent / 2 - before / 2, length - extent / 2 + after / 2
        return np.linspace(first, last, 1 + math.ceil((last - first) / ((1 - self.overlap) * extent))).tolist()


def choose_tiling(
    info: CheckpointInfo | None,
    tile: int | str | None = None,
    views: int | None = None,
    has_threshold: bool = False,
    points: bool = True,
) -> Tiling | None:
    """The tiling that the settings ask for, or None if they leave each image whole and its reply as it is.

    `info` is the checkpoint's. `has_threshold` says whether `min_confidence` was given, and `points` whether the trace
    format has any.
    """
    crops = info.crops if info else None
    word = str("auto" if tile is None else tile).lower()
    if word not in ("auto", "off") and not (word.isdecimal() and int(word) >= MIN_TILE):
        raise UserError(f"tile must be auto, off or a whole number of pixels from {MIN_TILE} up, not {tile}")
    if views is not None and not 1 <= views <= MAX_VIEWS:
        raise UserError(f"views must be from 1 to {MAX_VIEWS}, not {views}")
    if has_threshold and not points:
        raise UserError("min_confidence needs a model that points")
    side = int(word) if word.isdecimal() else crops.tile if crops and word == "auto" else None
    views = views or (crops.views if crops and side else 1)
    if side is None and views == 1 and not has_threshold:
        return None
    resolution = crops.crop_size if crops and side else None
    # A model that was trained on whole scenes has never seen padding, and would point at its edge.
    padding = info.training_data.background if info and not crops else None
    flips = crops.flips if crops else "horizontal"
    coarser = tuple(crops.scale / level.scale for level in crops.pyramid[1:]) if crops and side else ()
    return Tiling(side, resolution, views, flips, OVERLAP if points else 0, padding, coarser)
