"""A short description of what a model was trained on, and whether a new image is anything like it."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from pointing.config import Settings
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.example import Size
from pointing.images import decode_image

_SAMPLE = 100
_MOST_LABELS = 1000
_COLOR_TOLERANCE = 16


class TrainingData(Settings):
    source: dict[str, Any]
    """As in the dataset's card."""
    images: int
    rows: int
    min_count: int
    max_count: int
    labels: list[str]
    """The most frequent first."""
    sizes: list[Size]
    backdrop: tuple[list[int], list[int]]
    """The lowest and highest `backdrop` values. They and `sizes` come from the first training images."""
    text_counts: tuple[int, int] | None = None
    """The least and the greatest count in the dataset's own text-only training rows."""

    @classmethod
    def of(cls, dataset: Dataset, labels: Counter[str], split: str = "train") -> "TrainingData":
        sizes, backdrops = set(), []
        for example in dataset.examples("train", _SAMPLE):
            if example.image is not None:
                sizes.add(example.size)
                backdrops.append(backdrop(decode_image(example.image, example.id)))
        text = dataset.card.splits.get(TEXT_SPLIT)
        return cls(
            text_counts=(text.min_count, text.max_count) if text else None,
            source=dataset.card.source,
            labels=[label for label, _ in labels.most_common(_MOST_LABELS)],
            sizes=sorted(sizes),
            backdrop=(np.min(backdrops, 0).tolist(), np.max(backdrops, 0).tolist()) if backdrops else ([], []),
            **dataset.card.splits[split].model_dump(),
        )

    def differences(self, image: Image.Image) -> list[str]:
        """The ways in which an image is unlike the training scenes, as phrases. Empty if none shows."""
        found = []
        if self.sizes and image.size not in self.sizes:
            found.append("the image is {}x{}, not {}x{}".format(*image.size, *self.sizes[0]))
        low, high = np.array(self.backdrop)
        if self.sizes and np.abs(backdrop(image) - backdrop(image).clip(low, high)).max() > _COLOR_TOLERANCE:
            found.append("the background differs")
        return found


def backdrop(image: Image.Image) -> np.ndarray:
    """The median red, green and blue of each quarter of the image: its background, unless objects crowd it out."""
    pixels = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST))
    return np.median(pixels.reshape(2, 32, 2, 32, 3), axis=(1, 3)).astype(int).ravel()
