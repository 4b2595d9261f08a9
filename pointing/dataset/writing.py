"""Writing a dataset as a stream, in memory that does not grow with its images."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pointing.atomic import atomic_output, refuse_existing
from pointing.dataset.card import Card, SplitSummary, check_split_name, write_card
from pointing.dataset.reading import Dataset
from pointing.dataset.rows import row_schema, to_row
from pointing.errors import UserError
from pointing.example import Example
from pointing.images import upright_size

GROUP_ROWS = 1000
GROUP_BYTES = 32_000_000
GROUPS_PER_SHARD = 16


def write_dataset(
    folder: str | Path, splits: Mapping[str, Iterable[Example]], source: Mapping[str, Any] | None = None
) -> Dataset:
    """Write each split that has rows. `source` says how they were made, and is kept in the card.

    Ids must be unique and no `image_id` may be in two splits. The folder appears only when all is written.
    """
    folder = Path(folder)
    refuse_existing(folder)
    for name in splits:
        check_split_name(name)
    ledger = _ExampleRecorder()
    with atomic_output(folder) as draft:
        (draft / "data").mkdir(parents=True)
        for name, examples in splits.items():
            _write_split(draft / "data", name, ledger.record(name, examples))
        if not ledger.splits:
            raise UserError(f"there are no examples to write to {folder}")
        write_card(draft, Card(content_hash=ledger.hash.hexdigest(), source=dict(source or {}), splits=ledger.splits))
    return Dataset(folder)


class _ExampleRecorder:
    """Checks, hashes and counts the examples that pass through it."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.splits: dict[str, SplitSummary] = {}
        self._ids: set[str] = set()
        self._split_of_image: dict[str, str] = {}

    def record(self, split: str, examples: Iterable[Example]) -> Iterator[Example]:
        rows, counts, earlier_images = 0, set(), len(self._split_of_image)
        for example in examples:
            if example.id in self._ids:
                raise UserError(f"two examples have the id {example.id!r}")
            self._ids.add(example.id)
            if example.image is not None and example.image_id not in self._split_of_image:
                _check_size(example, example.image)
            if (other := self._split_of_image.setdefault(example.image_id, split)) != split:
                raise UserError(f"image {example.image_id!r} is in both {other} and {split}")
            self.hash.update(
                repr((split, example.id, example.task, example.query, example.answer, example.objects)).encode()
            )
            self.hash.update((example.image or b"") + (example.text or "").encode())
            rows += 1
            counts.add(example.count)
            yield example
        if rows:
            images = len(self._split_of_image) - earlier_images
            self.splits[split] = SplitSummary(images=images, rows=rows, min_count=min(counts), max_count=max(counts))


def _check_size(example: Example, image: bytes) -> None:
    width, height = upright_size(image, f"row {example.id}")
    if (width, height) != example.size:
        raise UserError(
            f"row {example.id} declares {example.width}x{example.height}, but its upright image is {width}x{height}"
        )


def _write_split(folder: Path, split: str, examples: Iterable[Example]) -> None:
    groups = _row_groups(examples)
    for shard, first in enumerate(groups):
        schema = row_schema(boolean_answers=isinstance(first[0].answer, bool))
        # A dictionary as large as the row group stores an image once, however many rows ask about it.
        with pq.ParquetWriter(
            folder / f"{split}-{shard:05}.parquet",
            schema,
            compression="zstd",
            dictionary_pagesize_limit=16 * GROUP_BYTES,
            write_statistics=False,
        ) as writer:
            for group in itertools.chain([first], itertools.islice(groups, GROUPS_PER_SHARD - 1)):
                writer.write_table(pa.Table.from_pylist([to_row(example) for example in group], schema))


def _row_groups(examples: Iterable[Example]) -> Iterator[list[Example]]:
    group: list[Example] = []
    size = 0
    for example in examples:
        # A full group ends between two images, unless one image's rows would make it huge.
        new_image = bool(group) and example.image_id != group[-1].image_id
        if size > 8 * GROUP_BYTES or (new_image and (size > GROUP_BYTES or len(group) >= GROUP_ROWS)):
            yield group
            group, size = [], 0
        group.append(example)
        size += len(example.image or b"")
    if group:
        yield group
