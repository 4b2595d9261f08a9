"""What the public sets share: Parquet files, from the Hub or from disk, filtered before any image is touched."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_gen.importers.labels import tidy
from data_gen.importers.source import Source
from data_gen.importers.splits import folder_split, in_order, split_in
from pointing.console import note
from pointing.errors import UserError
from pointing.example import Example

BATCH_ROWS = 50_000


@dataclass(frozen=True)
class PublicSet:
    """A set whose rows are questions already. An image's id is the SHA-256 of its file."""

    hub_name: str
    fits: Callable[[pa.Schema], bool]
    read: Callable[[Source], Mapping[str, Iterator[Example]]]

    def recognises(self, source: Source) -> bool:
        return any(self.fits(_open(file).schema_arrow) for file in source.sample(".parquet"))


def fetch_from_hub(name: str) -> Path:
    """The folder of a Hub dataset's Parquet files, in the Hub's own cache."""
    import huggingface_hub  # Slow to import, and most sources are on disk.

    note(f"fetching the tables of {name}")
    try:
        return Path(huggingface_hub.snapshot_download(name, repo_type="dataset", allow_patterns="*.parquet"))
    except Exception as error:  # The Hub's client raises its own errors, its HTTP library's and the system's.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"cannot fetch {name} from the Hub: {reason}; a folder of its Parquet files will do") from None


def files_by_split(source: Source, fits: Callable[[pa.Schema], bool], kind: str, default: str) -> dict[str, list[Path]]:
    """Held-out splits come first, so that they keep an image that `train` has too."""
    files = defaultdict(list)
    for file, _ in source.documents(source.candidates(".parquet"), _open, lambda it: fits(it.schema_arrow), kind):
        files[split_in(file.stem) or folder_split(file, source.folder) or default].append(file)
    return {split: files[split] for split in reversed(in_order(files))}


def batches(files: list[Path], columns: list[str], rows: int = BATCH_ROWS) -> Iterator[pa.Table]:
    """Those of `columns` that the files have, and `row`, which numbers the rows from 0 across the files."""
    start = 0
    for file in files:
        try:
            for batch in _open(file).iter_batches(rows, columns=columns):
                yield pa.table(batch).append_column("row", pa.array(range(start, start + len(batch)), pa.int64()))
                start += len(batch)
        except (pa.ArrowInvalid, OSError):
            raise UserError(f"{file} is damaged or incomplete") from None


def keep(table: pa.Table, mask: Any, reason: str, source: Source) -> pa.Table:
    kept = table.filter(mask)
    source.skipped.add(f"rows: {reason}", count=len(table) - len(kept))
    return kept


def selected(table: pa.Table, source: Source, taken: int) -> pa.Table:
    """The rows whose `label` and `count` are asked for, up to the limit, given that a split has `taken` so far."""
    if source.labels:
        labels = pc.utf8_trim_whitespace(pc.replace_substring_regex(table["label"], r"\s+", " "))
        asked = pc.utf8_lower(pa.array([tidy(label) for label in source.labels]))
        table = keep(table, pc.is_in(pc.utf8_lower(labels), asked), "not of --label", source)
    if source.counts is not None:
        table = keep(table, pc.is_in(table["count"], pa.array(source.counts, pa.int64())), "outside --counts", source)
    room = len(table) if source.limit is None else min(len(table), source.limit - taken)
    source.skipped.add("rows: past --limit", count=len(table) - room)
    # Unlike a slice, this is a copy, which does not keep the whole batch alive.
    return table.take(pa.array(range(room), pa.int64()))


def has_columns(schema: pa.Schema, **kinds: Callable[[pa.DataType], bool]) -> bool:
    return all(name in schema.names and fits(schema.field(name).type) for name, fits in kinds.items())


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _open(file: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file)
    except (pa.ArrowInvalid, OSError):
        raise UserError(f"{file} is not a whole Parquet file") from None
