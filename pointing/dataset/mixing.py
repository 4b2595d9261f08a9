"""Several datasets as one, so that a mixture is trained on and evaluated like any dataset."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from pointing.dataset.reading import VALIDATION_SPLIT, Dataset
from pointing.dataset.splitting import image_key, validation_images
from pointing.dataset.writing import write_dataset
from pointing.errors import UserError
from pointing.example import Example


def mix_datasets(datasets: Sequence[Dataset], folder: Path, hold_out: bool = False) -> Dataset:
    """Write the union of `datasets`, split by split.

    Each id starts with its dataset's name, and the card's `source["mixture"]` lists the names in order. Within a
    split the datasets take turns, so that its first examples represent all of them.

    Args:
        datasets: Each must have a `train` split.
        folder: A new folder.
        hold_out: Whether to hold out validation images from each dataset that has none.
    """
    if len({dataset.card.content_hash for dataset in datasets}) < len(datasets):
        raise UserError("the same dataset is given twice; to draw more from it, use --dataset_weights")
    names = _unique_names(datasets)

    def examples(number: int, split: str) -> Iterator[Example]:
        dataset = datasets[number]
        if split == VALIDATION_SPLIT and validation[number]:
            return (example for example in dataset.examples("train") if image_key(example) in validation[number])
        if split != "train":
            return dataset.examples(split) if split in dataset.splits else iter(())
        held = set().union(*validation)
        return (example for example in dataset.examples("train") if image_key(example) not in held)

    def mixed(split: str) -> Iterator[Example]:
        by_image = [_by_image(examples(number, split), name) for number, name in enumerate(names)]
        for turn in itertools.zip_longest(*by_image, fillvalue=()):
            yield from itertools.chain.from_iterable(turn)

    validation = [
        validation_images((image_key(example), example) for example in dataset.examples("train"))
        if hold_out and VALIDATION_SPLIT not in dataset.splits
        else set()
        for dataset in datasets
    ]
    splits = ["train", VALIDATION_SPLIT, *(split for dataset in datasets for split in dataset.splits)]
    source = datasets[0].card.source if all(dataset.is_generated for dataset in datasets) else {}
    if bands := datasets[0].card.source.get("bands"):
        source = source | {"bands": bands}
    return write_dataset(folder, {split: mixed(split) for split in dict.fromkeys(splits)}, source | {"mixture": names})


def _unique_names(datasets: Sequence[Dataset]) -> list[str]:
    names = [re.sub(r"[^\w.-]", "_", dataset.folder.resolve().name) for dataset in datasets]
    return names if len(set(names)) == len(names) else [f"{number}-{name}" for number, name in enumerate(names, 1)]


def _by_image(examples: Iterator[Example], name: str) -> Iterator[list[Example]]:
    for image_id, group in itertools.groupby(examples, attrgetter("image_id")):
        yield [replace(example, id=f"{name}/{example.id}", image_id=f"{name}/{image_id}") for example in group]
