"""What a command says about a dataset that it has written."""

from pointing.console import align
from pointing.dataset.reading import Dataset


def split_table(dataset: Dataset) -> str:
    rows = [["split", "images", "rows", "counts"]]
    for name, split in dataset.card.splits.items():
        rows.append([name, str(split.images), str(split.rows), f"{split.min_count}-{split.max_count}"])
    return align(rows)
