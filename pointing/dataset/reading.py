"""Reading a dataset as a stream of examples."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pointing.console import format_table
from pointing.dataset.card import read_card, shard_pattern
from pointing.dataset.rows import from_row
from pointing.errors import UserError
from pointing.example import Example
from pointing.prompts import PROMPT_KEYS

TEXT_SPLIT = "train_text"
"""The split of text-only training examples. If a dataset has it, text replay draws from it."""
VALIDATION_SPLIT = "val"
TRAINING_SPLITS = ("train", TEXT_SPLIT)


class Dataset:
    """A dataset folder. Opening it checks that every shard is present and complete.

    Args:
        folder: A folder written by `pointing generate`, `pointing import` or `write_dataset`.

    Example:
        >>> dataset = Dataset("data/cells")
        >>> dataset.splits, next(dataset.examples("train")).answer
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise UserError(f"a dataset must be a folder or a Dataset, not {type(folder).__name__}")
        self.folder = Path(folder)
        self.card = read_card(self.folder)
        for name, summary in self.card.splits.items():
            rows = sum(_open_shard(path).metadata.num_rows for path in self._shards(name))
            if rows != summary.rows:
                raise UserError(f"{self.folder}: split {name} has {rows} rows, but its card lists {summary.rows}")

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Dataset({str(self.folder)!r})"

    @property
    def is_generated(self) -> bool:
        """Whether the images are generated scenes, and not photos."""
        return "scenes" in self.card.source

    @property
    def splits(self) -> list[str]:
        return list(self.card.splits)

    def prompt(self, mode: str) -> str | None:
        """The prompt for a mode, if the task that generated the dataset sets one."""
        return self.card.source.get("scenes", {}).get(PROMPT_KEYS[mode])

    def labels(self, split: str) -> set[str]:
        """The labels that the examples of a split ask about."""
        return set(self.label_counts(split))

    def label_counts(self, split: str) -> Counter[str]:
        """The number of examples with each label in a split, in order of first appearance."""
        columns = (_open_shard(path).read(["query"], use_threads=False)["query"] for path in self._shards(split))
        return Counter(label for column in columns for label in column.to_pylist())

    def test_splits(self, asked: Sequence[str] = (), *, or_train: bool = False) -> list[str]:
        """The splits to evaluate on: those `asked` for, or by default all but the training splits.

        If there are only training splits, `or_train` returns those instead of raising an error.
        """
        for split in asked:
            self.rows(split)
        splits = list(dict.fromkeys(asked)) or [split for split in self.splits if split not in TRAINING_SPLITS]
        if not splits and not or_train:
            raise UserError(
                f"{self.folder} has no split to test on but train; to test on that, set --eval_splits train"
            )
        return splits or self.splits

    def rows(self, split: str, limit: int | None = None) -> int:
        """The number of examples in a split, or `limit` if that is smaller."""
        if split not in self.card.splits:
            raise UserError(f"{self.folder} has no split {split!r}, only {', '.join(self.splits)}")
        rows = self.card.splits[split].rows
        return rows if limit is None else min(rows, limit)

    def examples(self, split: str, limit: int | None = None, *, images: bool = True) -> Iterator[Example]:
        """The first `limit` examples of a split, in order. `images=False` skips reading the pictures."""
        return itertools.islice(self._read(split, images), self.rows(split, limit))

    def _read(self, split: str, images: bool) -> Iterator[Example]:
        columns = [name for name in Example.__slots__ if images or name != "image"]
        for path in self._shards(split):
            shard = _open_shard(path)
            for group in range(shard.num_row_groups):
                for batch in shard.read_row_group(group, columns=columns, use_threads=False).to_batches(64):
                    yield from map(from_row, batch.to_pylist())

    def _shards(self, split: str) -> list[Path]:
        return sorted(self.folder.glob(shard_pattern(split)))


def _open_shard(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path)
    except pa.ArrowInvalid:
        raise UserError(f"{path} is damaged or incomplete") from None


def format_split_table(dataset: Dataset) -> str:
    rows = [["split", "images", "rows", "counts"]]
    for name, split in dataset.card.splits.items():
        rows.append([name, str(split.images), str(split.rows), f"{split.min_count}-{split.max_count}"])
    return format_table(rows)
