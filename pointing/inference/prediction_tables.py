"""The tables of a prediction: a row for each image, for each point and for each folder."""

import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from PIL import Image

from pointing.example import Size
from pointing.scoring.intervals import CountErrors, CountSum, Interval
from pointing.text_files import as_csv_text, file_name_as_text
from pointing.traces.reply import Reply

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

COUNTS_NAME, POINTS_NAME, TOTALS_NAME = "counts.csv", "points.csv", "totals.csv"
POINT_COLUMNS = "image", "label", "x", "y", "confidence"

Table = Callable[[Iterable[Sequence[Any]]], None]
"""Adds rows to a table."""


@dataclass(frozen=True)
class PredictedImage:
    path: Path
    size: Size
    """(0, 0) if the image has not been read."""
    replies: Mapping[str, Reply]
    """Empty if the model has yet to be asked."""
    preview: Image.Image | None = None
    """A reduced copy of an image that is too large to decode a second time."""

    @property
    def status(self) -> str:
        statuses = [reply.status for reply in self.replies.values() if reply.status != "ok"]
        return "failed" if "failed" in statuses else next(iter(statuses), "ok" if self.replies else "pending")

    @property
    def review(self) -> str | None:
        return next((reply.review for reply in self.replies.values() if reply.review), None)

    @property
    def is_answered(self) -> bool:
        return self.status != "failed" and any(reply.status == "ok" for reply in self.replies.values())

    @property
    def has_overlay(self) -> bool:
        """An inconsistent reply has no answer, but its points show what went wrong."""
        return self.is_answered or (self.status != "failed" and any(reply.points for reply in self.replies.values()))


@dataclass(frozen=True)
class Columns:
    """What the tables of counts and of totals have columns for."""

    labels: Sequence[str]
    errors: Mapping[str, CountErrors]
    """The labels whose counts have intervals, each with its held-out errors."""
    reviews: bool
    """Whether photos are compared with the training photos."""

    @classmethod
    def of(cls, pointer: "Pointer", labels: Sequence[str]) -> "Columns":
        return cls((), pointer.count_errors, bool(pointer.info and pointer.info.appearance)).for_labels(labels)

    def for_labels(self, labels: Sequence[str]) -> "Columns":
        return Columns(labels, {label: self.errors[label] for label in labels if label in self.errors}, self.reviews)

    @property
    def bounds(self) -> list[str]:
        return [as_csv_text(f"{label} {end}") for label in self.errors for end in ("low", "high")]

    def header(self, first: Sequence[str], last: Sequence[str]) -> list[str]:
        """A column for each label between those two groups. A label with another column's name gets a suffix."""
        taken = {*first, *last}
        names = (f"{name} count" if name in taken else name for name in map(as_csv_text, self.labels))
        return [*first, *names, *last]


def write_tables(
    open_table: Callable[[str], Table],
    images: Iterable[tuple[str, PredictedImage, str]],
    columns: Columns,
    has_points: bool,
    as_questions: bool,
) -> None:
    """Write every table in one pass over `images`, each with its path in the tree and that of its overlay.

    The answers to questions are not added up, so they have no totals.
    """
    header, labels = as_question_columns if as_questions else list, columns.labels
    bounds = ["low", "high"] if len(labels) == 1 and columns.errors else columns.bounds
    last = ["overlay", "width", "height", *bounds, *["review"] * columns.reviews]
    one_label = ["image", "label", "status", "count", "points", *last]
    counts, points = open_table(COUNTS_NAME), open_table(POINTS_NAME) if has_points else lambda rows: None
    counts([header(one_label if len(labels) == 1 else columns.header(("image", "status"), last))])
    points([header(POINT_COLUMNS)])
    totals = FolderTotals(columns)
    for name, image, overlay in images:
        cell = as_csv_text(file_name_as_text(str(image.path)))
        answers = [answer_cell(image.replies[label]) if image.replies else None for label in labels]
        row = [cell, image.status, *answers]
        if len(labels) == 1:
            is_parsed = has_points and image.status in ("ok", "inconsistent")
            row = [cell, as_csv_text(labels[0]), *row[1:], len(image.replies[labels[0]].points) if is_parsed else None]
        row += [overlay, *(side or None for side in image.size)]
        row += interval_cells(image.replies[label].interval if image.replies else None for label in columns.errors)
        counts([row + [image.review] * columns.reviews])
        points(point_rows(cell, image.replies))
        totals.add(name, answers, bool(image.review))
    if not as_questions:
        open_table(TOTALS_NAME)(totals.rows())


class FolderTotals:
    """Sums of counts over all the photos in and below each folder. The top folder is `.`."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._photos: defaultdict[PurePosixPath, Counter[str]] = defaultdict(Counter)
        self._sums: defaultdict[tuple[PurePosixPath, str], CountSum] = defaultdict(CountSum)

    def add(self, name: str, counts: Sequence[Any], is_marked: bool) -> None:
        """Add the photo at `name` in the tree. It has a value for each label, which is None if it has no count."""
        known = {label: it for label, it in zip(self._columns.labels, counts, strict=True) if isinstance(it, int)}
        for folder in reversed(PurePosixPath(name).parents):
            self._photos[folder].update(all=1, without=int(len(known) < len(counts)), marked=int(is_marked))
            for label, count in known.items():
                self._sums[folder, label] = self._sums[folder, label].plus(count)

    def rows(self) -> Iterator[list[Any]]:
        """The header, and a row for each folder. A sum that lacks a photo is in the label's `partial` column alone."""
        columns = self._columns
        partial = [as_csv_text(f"{label} partial") for label in columns.labels]
        last = [*partial, *columns.bounds, *["photos_to_review"] * columns.reviews]
        yield columns.header(("folder", "photos", "photos_without_count"), last)
        for folder, photos in self._photos.items():
            sums = {label: self._sums[folder, label] for label in columns.labels}
            whole = {label: it for label, it in sums.items() if it.photos == photos["all"]}
            row: list[Any] = [as_csv_text(file_name_as_text(str(folder))), photos["all"], photos["without"]]
            row += [it.total if label in whole else None for label, it in sums.items()]
            row += [None if label in whole else it.total for label, it in sums.items()]
            row += interval_cells(
                errors.total_interval(whole[label]) if label in whole else None
                for label, errors in columns.errors.items()
            )
            yield row + [photos["marked"]] * columns.reviews


def interval_cells(intervals: Iterable[Interval | None]) -> list[int | None]:
    return [end for interval in intervals for end in interval or (None, None)]


def as_question_columns(columns: Sequence[str]) -> list[str]:
    return [{"label": "question", "count": "answer"}.get(column, column) for column in columns]


def answer_cell(reply: Reply) -> Any:
    return as_csv_text(reply.answer) if isinstance(reply.answer, str) else reply.answer


def point_rows(name: str, replies: Mapping[str, Reply]) -> Iterator[list[Any]]:
    for label, reply in replies.items():
        for point in reply.to_json()["points"]:
            yield [name, as_csv_text(label), point["x"], point["y"], point["confidence"]]


def overlays_listed_in(folder: Path) -> set[str] | None:
    """The overlays that a folder's table of counts names, or None if it has no table of ours."""
    if not (folder / COUNTS_NAME).is_file():
        return None
    with (folder / COUNTS_NAME).open(newline="", encoding="utf-8-sig", errors="replace") as file, suppress(csv.Error):
        table = csv.DictReader(file, restval="")
        if {"image", "status", "overlay"} <= set(table.fieldnames or ()):
            return {row["overlay"] for row in table}
    return None
