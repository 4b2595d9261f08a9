"""The scale and the crop size of a run, derived from the sizes of the labelled objects."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pointing.example import Example
from pointing.scoring.matching import neighbour_distances

MAX_SCALE = 4.0
_SPACING_PERCENTILE, _SIZE_PER_SPACING = 25, 1.25
"""Without boxes, objects are taken to be a little larger than the gaps between the closer pairs of points."""
_LARGEST_GUESS = 1 / 12
"""Sparse points say little about size, so a size from spacing is at most this share of the photo's longer side."""
_SMALLEST_SHARE = 0.5
_OBJECTS_ACROSS = 1.5


@dataclass(frozen=True)
class ObjectSizes:
    """Sides in pixels of the photo. `overall` is the median over all objects."""

    by_label: dict[str, float]
    overall: float
    method: str
    """What the sizes come from: `boxes`, `point spacing` or, if the points are too sparse for that, `photo size`."""

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "ObjectSizes":
        sides: defaultdict[str, list[float]] = defaultdict(list)
        counts: defaultdict[str, int] = defaultdict(int)
        distances: list[float] = []
        photo_sides = []
        for example in examples:
            objects = example.objects or ()
            boxes = [item.box for item in objects if item.box]
            sides[example.query] += [(x1 - x0 + y1 - y0) / 2 for x0, y0, x1, y1 in boxes if x1 > x0 and y1 > y0]
            counts[example.query] += len(objects)
            distances += neighbour_distances(objects)
            photo_sides.append(max(example.size))
        largest = _LARGEST_GUESS * float(np.median(photo_sides))
        spaced = _SIZE_PER_SPACING * float(np.percentile(distances, _SPACING_PERCENTILE)) if distances else math.inf
        by_label = {label: float(np.median(own)) if own else min(spaced, largest) for label, own in sides.items()}
        present = [label for label in by_label if counts[label]] or list(by_label)
        overall = np.median(np.repeat([by_label[it] for it in present], [counts[it] or 1 for it in present]))
        has_boxes = all(sides[label] for label in present)
        method = "boxes" if has_boxes else "point spacing" if spaced < 2 * largest else "photo size"
        return cls({label: round(by_label[label], 2) for label in present}, float(overall), method)

    def scale(self, target: float) -> float:
        """The scale at which a typical object is `target` pixels wide, and the smallest label's at least half that."""
        scale = target * max(1 / self.overall, _SMALLEST_SHARE / min(self.by_label.values()))
        # One label of specks must not blow the others up beyond what a crop holds.
        return float(f"{min(scale, 2 * target / self.overall, MAX_SCALE):.3g}")

    def crop_size(self, scale: float, choices: range) -> int:
        """The smallest of `choices` that holds an object of the largest label with room around it."""
        needed = _OBJECTS_ACROSS * scale * max(self.by_label.values())
        return next((size for size in choices if size >= needed), choices[-1])
