"""Holding out validation images from a dataset that has none."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from pointing.console import note, progress
from pointing.dataset import Dataset, write_dataset
from pointing.dataset.reading import VALIDATION_SPLIT
from pointing.errors import UserError
from pointing.example import Example

VALIDATION_SHARE = 0.15
MAX_VALIDATION_IMAGES = 200


def image_key(row: Example) -> bytes:
    """An image is known by its content, so that copies of it stay on one side of a split."""
    return hashlib.sha256(row.image or row.image_id.encode()).digest()


def validation_images(training: Iterable[tuple[bytes, Example]]) -> set[bytes]:
    """The keys of the images to hold out. They do not depend on any seed, and are spread over the range of counts."""
    counts: dict[bytes, int] = {}
    for key, row in training:
        counts[key] = counts.get(key, 0) + row.count
    if len(counts) < 2:
        raise UserError("one training image cannot also choose the confidence threshold: label at least two")
    ranked = sorted(counts, key=lambda key: (counts[key], key))
    held = min(max(1, round(VALIDATION_SHARE * len(ranked))), MAX_VALIDATION_IMAGES)
    return {ranked[int((number + 0.5) * len(ranked) / held)] for number in range(held)}


def with_validation_split(dataset: Dataset, folder: Path) -> Dataset:
    """Write a copy of `dataset` in which some images of `train` have moved to `val`."""
    rows = progress(dataset.examples("train"), "hold out images", total=dataset.rows("train"), unit="rows")
    held = validation_images((image_key(row), row) for row in rows)
    splits: dict[str, Iterable[Example]] = {
        "train": (row for row in dataset.examples("train") if image_key(row) not in held),
        VALIDATION_SPLIT: (row for row in dataset.examples("train") if image_key(row) in held),
    }
    others = {split: dataset.examples(split) for split in dataset.splits if split != "train"}
    note(f"{dataset.folder} has no {VALIDATION_SPLIT} split, so {len(held)} training images are held out as one")
    return write_dataset(folder, splits | others, dataset.card.source)
