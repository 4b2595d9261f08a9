"""The scales and the crop size of a run, derived from the sizes of the labelled objects."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pointing.config.sections import MAX_SCALES, AugmentationSettings
from pointing.console import note, warn
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.example import Example
from pointing.models import Family
from pointing.models.compact import Compact
from pointing.scoring.matching import neighbour_distances
from pointing.transforms import CropSettings, Level
from pointing.transforms.pyramid import LEVEL_STEP, apparent_sizes, box_side

MAX_SCALE = 4.0
_SPACING_PERCENTILE, _SIZE_PER_SPACING = 25, 1.25
"""Without boxes, objects are taken to be a little larger than the gaps between the closer pairs of points."""
_LARGEST_GUESS = 1 / 12
"""Sparse points say little about size, so a size from spacing is at most this share of the photo's longer side."""
_SMALLEST_SHARE = 0.5
_OBJECTS_ACROSS = 1.1
_SIZED_ROWS = 5000
_SCALE_TOLERANCE = 2.5

_RANGE_PERCENTILES = 10, 90
"""A label's smallest and largest objects, for which its levels are chosen."""
_MIN_SIZED = 20
"""A label with fewer objects of known size is taken to have one size."""
_MIN_OBJECTS = 5
"""A label with fewer objects, such as a stray box, does not call for more scales."""
_VISIBLE_SHARE = 0.3
"""An object that is smaller than this share of the size that suits the model is too small to be seen."""
_LARGEST_IN_CROP = 0.625
"""At each level, objects span up to this share of a crop, so that a tile can show one whole, with a margin."""

# How many image tokens wide a typical object is made, and a crop.
_SMALL_MODEL_OBJECT_TOKENS, _SMALL_MODEL_CROP_TOKENS = 2.5, range(6, 9)
_FEW_OBJECTS, _FEW_OBJECTS_GAIN = 1000, 1.45
"""With fewer labelled objects, a new model sees them up to this much larger. Its backbone then tells them apart better
by itself, and so small a dataset leaves the time for it."""
_PRETRAINED_OBJECT_TOKENS = 1.5
_PRETRAINED_CROP_SIZE = 448


@dataclass(frozen=True)
class ObjectSizes:
    """Sides in pixels of the photo. `overall` is the median over all objects."""

    by_label: dict[str, float]
    overall: float
    method: str
    """What the sizes come from: `boxes`, `point spacing` or, if the points are too sparse for that, `photo size`."""
    counts: dict[str, int]
    samples: dict[str, np.ndarray]
    """For each label, the sizes of its objects, or just the typical one if too few are known."""

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "ObjectSizes":
        sides: defaultdict[str, list[float]] = defaultdict(list)
        apparent: defaultdict[str, list[float]] = defaultdict(list)
        counts: defaultdict[str, int] = defaultdict(int)
        distances: list[float] = []
        photo_sides = []
        for example in examples:
            objects = example.objects or ()
            sides[example.query] += filter(None, map(box_side, objects))
            apparent[example.query] += (side for side in apparent_sizes(objects).tolist() if not math.isnan(side))
            counts[example.query] += len(objects)
            distances += neighbour_distances(objects)
            photo_sides.append(max(example.size))
        largest = _LARGEST_GUESS * float(np.median(photo_sides))
        spaced = _SIZE_PER_SPACING * float(np.percentile(distances, _SPACING_PERCENTILE)) if distances else math.inf
        by_label = {
            label: float(np.median(widths)) if widths else min(spaced, largest) for label, widths in sides.items()
        }
        present = [label for label in by_label if counts[label]] or list(by_label)
        overall = np.median(
            np.repeat([by_label[label] for label in present], [counts[label] or 1 for label in present])
        )
        has_boxes = all(sides[label] for label in present)
        method = "boxes" if has_boxes else "point spacing" if spaced < 2 * largest else "photo size"
        samples = {}
        for label in present:
            known = sides[label] or np.minimum(apparent[label], largest).tolist()
            samples[label] = np.array(known if len(known) >= _MIN_SIZED else [by_label[label]])
        typical = {label: round(by_label[label], 2) for label in present}
        return cls(typical, float(overall), method, dict(counts), samples)

    @property
    def extremes(self) -> tuple[float, float]:
        """The sizes of the small objects of the smallest label, and of the large ones of the largest."""
        labels = [label for label in self.samples if self.counts[label] >= _MIN_OBJECTS] or self.samples
        ranges = np.array([np.percentile(self.samples[label], _RANGE_PERCENTILES) for label in labels])
        return ranges.min(), ranges.max()

    def scale(self, target: float) -> float:
        """The scale at which a typical object is `target` pixels wide, and the smallest label's at least half that."""
        return self._scale(target, min(self.by_label.values()), max_gain=2)

    def _scale(self, target: float, smallest: float, max_gain: float) -> float:
        scale = target * max(1 / self.overall, _SMALLEST_SHARE / smallest)
        # One label of specks must not blow the others up beyond what a crop holds, or multiply the tiles.
        return float(f"{min(scale, max_gain * target / self.overall, MAX_SCALE):.3g}")

    def crop_size(self, scale: float, choices: Sequence[int]) -> int:
        """The smallest of `choices` that holds an object of the largest label."""
        needed = _OBJECTS_ACROSS * scale * max(self.by_label.values())
        return next((size for size in choices if size >= needed), choices[-1])

    def fit_one_scale(self, target: float, crop_size: int) -> bool:
        """Whether, at the one scale, small objects can be seen and large ones fit in a crop."""
        smallest, largest = np.array(self.extremes) * self.scale(target)
        return bool(largest <= crop_size and (smallest >= _VISIBLE_SHARE * target or self.scale(target) == MAX_SCALE))

    def finer_scale(self, scale: float, crop_size: int) -> float:
        """The scale for few objects. It neither enlarges the photo, nor makes large objects outgrow a crop."""
        return float(f"{min(_FEW_OBJECTS_GAIN * scale, 1, crop_size / self.extremes[1]):.3g}")

    def finest_scale(self, target: float) -> float:
        """The scale at which a typical object is at least `target` pixels wide, and a small one at least half that."""
        return self._scale(target, self.extremes[0], max_gain=LEVEL_STEP)

    def pyramid(self, scale: float, crop_size: int, count: int | None) -> tuple[Level, ...]:
        """Up to `count` levels from `scale` down. One that no label has objects for is left out."""
        scales = scale / LEVEL_STEP ** np.arange(count or MAX_SCALES)
        bounds = np.concatenate([[0], _LARGEST_IN_CROP * crop_size / scales[:-1]])
        typical: list[dict[str, float]] = [{} for _ in scales]
        for label, sides in self.samples.items():
            first, last = np.searchsorted(bounds, np.percentile(sides, _RANGE_PERCENTILES)) - 1
            # Without boxes, any object may be smaller than its spacing suggests.
            first = first if self.method == "boxes" else 0
            own = (np.searchsorted(bounds, sides) - 1).clip(first, last)
            for level in range(first, last + 1):
                here = sides[own == level] if (own == level).any() else bounds[level + 1]
                typical[level][label] = round(float(np.median(here)), 2)
        return tuple(
            Level(scale=float(f"{scale:.4g}"), smallest=round(bound, 2), object_sizes=sizes)
            for scale, bound, sizes in zip(scales, bounds, typical, strict=True)
            if sizes
        )


@dataclass(frozen=True)
class CropGeometry:
    """What suits a model, in pixels of its input: the side of a typical object, and the sides that a crop may have."""

    object_size: float
    crop_sizes: Sequence[int]

    @classmethod
    def of(cls, family: Family, crop_size: int | None) -> "CropGeometry":
        side = crop_size or (family.image_size if isinstance(family, Compact) else _PRETRAINED_CROP_SIZE)
        tokens = _SMALL_MODEL_OBJECT_TOKENS if isinstance(family, Compact) else _PRETRAINED_OBJECT_TOKENS
        return cls(tokens * family.token_width((side, side)), [side])

    @classmethod
    def for_token_size(cls, pixels: int) -> "CropGeometry":
        """For a small model whose input size is still open."""
        return cls(_SMALL_MODEL_OBJECT_TOKENS * pixels, [tokens * pixels for tokens in _SMALL_MODEL_CROP_TOKENS])


def choose_crops(
    settings: AugmentationSettings, dataset: Dataset, rows: int, geometry: CropGeometry, only_points: bool
) -> CropSettings:
    """Derive the scales and the crop size that the settings leave open from the first training `rows`, and print them.

    `only_points` says whether every mode points. Totals cannot be merged across scales, so a direct model has one.
    """
    if next(dataset.examples("train")).image is None:
        raise UserError(f"{dataset.folder} has no images to crop; set --crops false")
    if (settings.scales or 1) > 1 and not only_points:
        raise UserError("a direct model's totals cannot be merged across scales; set --modes point, or --scales 1")
    stride = 1 + min(rows, dataset.card.splits["train"].images) // _SIZED_ROWS
    photos = itertools.groupby(dataset.examples("train", rows, images=False), lambda row: row.image_id)
    sizes = ObjectSizes.of(row for _, group in itertools.islice(photos, 0, None, stride) for row in group)
    target, largest_crop, count = geometry.object_size, settings.crop_size or geometry.crop_sizes[-1], settings.scales
    if count is None and (settings.scale or not only_points or sizes.fit_one_scale(target, largest_crop)):
        count = 1
    suggested = sizes.scale(target) if count == 1 else sizes.finest_scale(target)
    scale, crop_size = settings.scale or suggested, largest_crop
    if count == 1:
        is_free = (
            not settings.scale and len(geometry.crop_sizes) > 1 and stride * sum(sizes.counts.values()) < _FEW_OBJECTS
        )
        if is_free and (finer := sizes.finer_scale(scale, largest_crop)) > scale:
            scale = finer
        else:
            crop_size = settings.crop_size or sizes.crop_size(scale, geometry.crop_sizes)
    pyramid = sizes.pyramid(scale, crop_size, count)
    crops = CropSettings(
        scale=pyramid[0].scale if len(pyramid) > 1 else scale,
        crop_size=crop_size,
        object_sizes=sizes.by_label,
        flips=settings.flips,
        views=settings.views,
        pyramid=pyramid if len(pyramid) > 1 else (),
    )
    note(_describe(crops, sizes))
    if sizes.method == "photo size" and not settings.scale:
        warn(f"the points are too sparse to show the objects' size; if it is N px, set --scale to {target:.0f}/N")
    elif sizes.method != "photo size" and not 1 / _SCALE_TOLERANCE < scale / suggested < _SCALE_TOLERANCE:
        warn(f"the sizes of these objects suggest --scale {suggested:g}")
    return crops


def _describe(crops: CropSettings, sizes: ObjectSizes) -> str:
    found, flags = f"a typical object is {sizes.overall:.0f}", f"--scale {crops.scale:g}"
    if crops.pyramid:
        found, flags = "most objects are {:.0f} to {:.0f}".format(*sizes.extremes), f"{flags} --scales {crops.scales}"
    covered = " or ".join(f"{side:.0f}" for side in crops.tiles)
    return (
        f"{found} px wide, going by {sizes.method}; training with {flags} --crop_size {crops.crop_size}, "
        f"so a crop covers {covered} px of a photo"
    )
