"""Whether a photo looks like a model's training photos, by its colours and its detail at the model's scale.

This is out-of-distribution detection by nearest neighbours, in Mahalanobis distance. It needs no model, so it also
works for one that is served.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image
from pydantic import ConfigDict, PositiveFloat, field_validator

from pointing.config import Settings

MIN_PHOTOS, MAX_PHOTOS = 4, 250
_PATCH, _PATCHES_ACROSS, _OCTAVES = 48, 6, 4
_FEATURES = 3 * (1 + _OCTAVES)
_NEIGHBOURS, _FOLDS = 3, 10
_FALSE_ALARMS = 0.05
_PRIOR, _NOISE = 0.3, 0.02
"""Standard deviations that regularise the covariance: that of one imagined photo, and one that is always added."""
_LIMIT_PER_MEDIAN = 2.5
"""One odd photo among a few must not raise the limit beyond this multiple of the usual distance."""
_LEAST_LIMIT, _SMALL_SAMPLE_MARGIN = 2.0, 10.0
"""Few photos, often taken in a row, understate the variety to come. The margin shrinks with their number's root."""
_NOTABLE = 3.0
"""A mean colour that is this many standard deviations off is named as the difference."""


def describe(image: Image.Image, scale: float) -> np.ndarray:
    """For Y, Cb and Cr, the mean and then the log contrast in each octave from the finest, when resized by `scale`.

    They are averaged over a grid of patches, so a larger photo costs no more.
    """
    # Whole pixels, because resampling at a fractional offset would blur some sizes of photo more than others.
    width, height = (min(math.ceil(_PATCH / scale), side) for side in image.size)
    lefts, tops = (
        np.linspace(0, side - extent, min(_PATCHES_ACROSS, math.ceil(side / extent)), dtype=int).tolist()
        for side, extent in zip(image.size, (width, height), strict=True)
    )
    boxes = ((x, y, x + width, y + height) for y in tops for x in lefts)
    patches = (image.resize((_PATCH, _PATCH), Image.Resampling.BICUBIC, box).convert("YCbCr") for box in boxes)
    pixels = np.array(list(map(np.asarray, patches)), np.float32)
    features = [pixels.mean((1, 2)) / 32]
    for _ in range(_OCTAVES):
        blocks = pixels.reshape(len(pixels), pixels.shape[1] // 2, 2, -1, 2, 3)
        features.append(np.log(np.sqrt(blocks.var((2, 4)).mean((1, 2))) + 0.5))
        pixels = blocks.mean((2, 4))
    return np.concatenate(features, axis=1).mean(0)


class Appearance(Settings):
    """The descriptors of a sample of training photos, and how far from them a photo may be."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    limit: PositiveFloat
    descriptors: bytes
    """(photos, features) in little-endian float16."""

    @field_validator("descriptors")
    @classmethod
    def _check(cls, value: bytes) -> bytes:
        if not value or len(value) % (2 * _FEATURES):
            raise ValueError(f"must hold {_FEATURES} numbers for each photo")
        return value

    @classmethod
    def fit(cls, descriptors: Sequence[np.ndarray]) -> "Appearance | None":
        """The limit is cross-validated, in folds of consecutive photos, as those may be near copies of each other."""
        if len(descriptors) < MIN_PHOTOS:
            return None
        known = np.array(descriptors, "<f2")
        distances = []
        for fold in np.array_split(np.arange(len(known)), min(_FOLDS, len(known))):
            others = _Neighbours(np.delete(known, fold, axis=0))
            distances += [others.nearest(known[index])[0] for index in fold]
        limit = min(
            np.quantile(distances, 1 - _FALSE_ALARMS, method="higher"), _LIMIT_PER_MEDIAN * np.median(distances)
        )
        least = _LEAST_LIMIT + _SMALL_SAMPLE_MARGIN / math.sqrt(len(known))
        return cls(limit=round(max(limit, least), 3), descriptors=known.tobytes())

    def difference(self, image: Image.Image, scale: float) -> str | None:
        """How a photo differs most from the training photos that are nearest to it, or None if it is like them."""
        distance, excess = self._neighbours.nearest(describe(image, scale))
        if distance <= self.limit:
            return None
        # Other colours also change the contrasts, and are then the better explanation.
        if abs(excess[channel := int(np.abs(excess[:3]).argmax())]) > _NOTABLE or np.abs(excess).argmax() < 3:
            return "other colours" if channel else "brighter" if excess[0] > 0 else "darker"
        return "more detail" if excess[np.abs(excess).argmax()] > 0 else "less detail: blurred, or enlarged"

    @cached_property
    def _neighbours(self) -> "_Neighbours":
        return _Neighbours(np.frombuffer(self.descriptors, "<f2").reshape(-1, _FEATURES))


class _Neighbours:
    def __init__(self, known: np.ndarray) -> None:
        self._known = known.astype(float)
        covariance = np.cov(self._known.T, ddof=0) + (_PRIOR**2 / len(known) + _NOISE**2) * np.eye(_FEATURES)
        self._whitening, self._deviations = np.linalg.cholesky(np.linalg.inv(covariance)), np.diag(covariance) ** 0.5

    def nearest(self, descriptor: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean distance to the nearest photos, and by how many standard deviations each feature exceeds theirs."""
        differences = descriptor - self._known
        distances = np.linalg.norm(differences @ self._whitening, axis=1)
        nearest = distances.argsort(kind="stable")[:_NEIGHBOURS]
        return float(distances[nearest].mean()), differences[nearest].mean(0) / self._deviations
