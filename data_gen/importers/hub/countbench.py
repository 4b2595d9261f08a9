"""CountBenchQA: a row is an image, a question and a number. It has no points."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from data_gen.importers.hub.public_sets import PublicSet, batches, files_by_split, has_columns, is_text, keep, selected
from data_gen.importers.labels import tidy
from data_gen.importers.source import Source
from pointing.errors import UserError
from pointing.example import Example
from pointing.images import portable_image

_QUESTION = re.compile(
    r"how many (.+?) (?:are|is)(?: there| shown| visible| present)?(?: in (?:the|this) (?:image|picture|photo))? ?\??",
    re.IGNORECASE,
)


def fits(schema: pa.Schema) -> bool:
    return has_columns(schema, image=pa.types.is_struct, question=is_text, number=pa.types.is_integer)


def read(source: Source) -> dict[str, Iterator[Example]]:
    splits = files_by_split(source, fits, "a table of CountBenchQA", "test")
    owners: dict[str, str] = {}
    # Read whole, held-out splits first, to settle who keeps a shared image. The set has some 500 rows.
    examples = {split: list(_examples(split, files, owners, source)) for split, files in splits.items()}
    return {split: iter(examples[split]) for split in reversed(examples)}


COUNTBENCH = PublicSet("vikhyatk/CountBenchQA", fits, read)


def label_in(question: str) -> str | None:
    """`cats` from `How many cats are there in the image?`. None if a prompt about a label would ask something else."""
    return match[1] if (match := _QUESTION.fullmatch(tidy(question))) else None


def _examples(split: str, files: list[Path], owners: dict[str, str], source: Source) -> Iterator[Example]:
    taken = 0
    for table in batches(files, ["image", "question", "number"], rows=100):
        labels = pa.array([label_in(question or "") for question in table["question"].to_pylist()], pa.string())
        for question in table["question"].filter(pc.is_null(labels)).to_pylist():
            source.skipped.add("rows: the question is not how many of something there are", question)
        table = table.append_column("label", labels).append_column("count", table["number"]).filter(pc.is_valid(labels))
        table = selected(keep(table, pc.greater_equal(table["count"], 0), "no count", source), source, taken)
        taken += len(table)
        for row in table.to_pylist():
            name, file = f"countbenchqa/{split}/{row['row']}", (row["image"] or {}).get("bytes") or b""
            sha256 = hashlib.sha256(file).hexdigest()
            try:
                data, size = portable_image(file, name)
            except UserError as error:
                source.skipped.add("rows: their image is unreadable, or over a limit", error)
                continue
            if owners.setdefault(sha256, split) == split:
                yield Example(name, sha256, data, *size, "counting", row["label"], row["count"], None)
            else:
                source.skipped.add("rows: their image is in a held-out split", name)
