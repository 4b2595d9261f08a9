"""What `pointing predict --out` writes: an overlay of each image, a table of counts and a table of points.

Until it is finished, the folder also holds a journal of the replies, from which the same command continues.
"""

import csv
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from pointing.atomic import LOCK_NAME, atomic_output, lock_folder, remove, write_json
from pointing.config import read_json
from pointing.errors import UserError
from pointing.example import Size
from pointing.images import ImageReader
from pointing.reports.overlay import draw_labels, resize_longer_side
from pointing.text_files import as_csv_text, file_name_as_text
from pointing.traces.reply import Reply

COUNTS_NAME, POINTS_NAME = "counts.csv", "points.csv"
PLAN_NAME, JOURNAL_NAME, SERVED_NAME = ".predicting.json", ".predicted.jsonl", ".served"

_ONE_LABEL_COLUMNS = "image", "label", "status", "count", "points", "overlay"
POINT_COLUMNS = "image", "label", "x", "y", "confidence"
_OVERLAY_SIDES = 336, 2048
_LARGE_IMAGE_PIXELS = 50_000_000
_UNANSWERED = "failed", "unreadable"
"""An image with one of these statuses has a row and no overlay, and is tried again when the prediction continues."""


@dataclass(frozen=True)
class PredictedImage:
    path: Path
    size: Size
    replies: Mapping[str, Reply]
    preview: Image.Image | None = None
    """A reduced copy of an image that is too large to decode a second time."""

    @property
    def status(self) -> str:
        statuses = [reply.status for reply in self.replies.values() if reply.status != "ok"]
        return "failed" if "failed" in statuses else next(iter(statuses), "ok")


def preview_if_large(image: Image.Image) -> Image.Image | None:
    return resize_longer_side(image, _OVERLAY_SIDES[1]) if math.prod(image.size) > _LARGE_IMAGE_PIXELS else None


class PredictionFolder:
    """Adds one image's replies at a time to a folder that `open_prediction_folder` has locked.

    An image is known by its index in `paths`. An earlier attempt's replies are kept if their file is unchanged.
    """

    def __init__(self, folder: Path, paths: Sequence[Path], labels: Sequence[str], has_points: bool) -> None:
        self.folder, self._paths, self._labels, self._has_points = folder, paths, labels, has_points
        self._offsets: dict[int, int] = {}
        """Where each added image's line starts in the journal."""
        self._overlays: set[str] = set()
        self._tables = ExitStack()
        self._read_journal()
        self._write_tables()

    def finished(self) -> Iterator[tuple[int, PredictedImage]]:
        """The images that have been added, also by an earlier attempt, in the order of `paths`."""
        return ((index, _from_line(line)) for index, line in self._lines())

    def add(self, index: int, image: PredictedImage, reader: ImageReader) -> None:
        overlay = "" if image.status in _UNANSWERED else self._draw_overlay(index, image, reader)
        replies = {label: reply.to_json() for label, reply in image.replies.items()}
        line = {"path": str(image.path), "stamp": _stamp(image.path), "size": image.size, "overlay": overlay}
        with (self.folder / JOURNAL_NAME).open("ab") as journal:
            offset = journal.tell()
            journal.write(json.dumps(line | {"replies": replies}).encode() + b"\n")
        self._offsets[index] = offset
        self._add_rows(image, overlay)

    def finish(self) -> None:
        """Put the rows in order and, unless a request failed, make the folder one that no command writes to again."""
        self._write_tables()
        self.close()
        if all(image.status != "failed" for _, image in self.finished()):
            for name in (SERVED_NAME, PLAN_NAME, JOURNAL_NAME):
                remove(self.folder / name)

    def close(self) -> None:
        self._tables.close()

    def _read_journal(self) -> None:
        indices, outdated, others = defaultdict(list), set(), []
        for index, path in enumerate(self._paths):
            indices[str(path)].append(index)
        for offset, line in _answered_lines(self.folder):
            path = Path(line["path"])
            if line["path"] not in indices:
                others.append(path)
            if indices.get(line["path"]) and line.get("stamp") == _stamp(path):
                self._offsets[indices[line["path"]].pop(0)] = offset
                self._overlays.add(line["overlay"])
            else:
                outdated.add(line["overlay"])
        # That some images have been deleted since does not make it another prediction.
        if others and (not self._offsets or any(path.exists() for path in others)):
            raise UserError(
                f"{self.folder} holds an unfinished prediction of other images, such as {others[0]}; "
                "choose another --out"
            )
        for overlay in outdated - self._overlays:
            remove(self.folder / overlay)
        with (self.folder / JOURNAL_NAME).open("ab") as journal:
            # The last line is cut short if its writer was killed.
            journal.write(b"\n")

    def _lines(self) -> Iterator[tuple[int, dict[str, Any]]]:
        with (self.folder / JOURNAL_NAME).open("rb") as journal:
            for index, offset in sorted(self._offsets.items()):
                journal.seek(offset)
                yield index, json.loads(journal.readline())

    def _draw_overlay(self, index: int, image: PredictedImage, reader: ImageReader) -> str:
        # The number keeps apart images that share a name. It may be taken if images were added between attempts.
        names = (f"{number}-{file_name_as_text(image.path.stem)[:50]}.png" for number in itertools.count(index + 1))
        name = next(name for name in names if name not in self._overlays)
        side = min(max(_OVERLAY_SIDES[0], *image.size), _OVERLAY_SIDES[1])
        overlay = draw_labels(image.preview or reader.read(image.path), image.replies, side, image.size)
        with atomic_output(self.folder / name) as draft:
            overlay.save(draft, compress_level=1)
        self._overlays.add(name)
        return name

    def _write_tables(self) -> None:
        self.close()
        reserved = ("image", "status", "overlay")
        per_label = [f"{label} count" if label in reserved else as_csv_text(label) for label in self._labels]
        columns = _ONE_LABEL_COLUMNS if len(self._labels) == 1 else ("image", "status", *per_label, "overlay")
        self._counts = self._table(COUNTS_NAME, columns)
        self._points = self._table(POINTS_NAME, POINT_COLUMNS) if self._has_points else None
        for _, line in self._lines():
            self._add_rows(_from_line(line), line["overlay"])

    def _add_rows(self, image: PredictedImage, overlay: str) -> None:
        name, replies = as_csv_text(file_name_as_text(str(image.path))), image.replies
        if len(replies) == 1:
            [(label, reply)] = replies.items()
            points = len(reply.points) if image.status == "ok" and self._has_points else None
            self._counts.writerow([name, as_csv_text(label), image.status, reply.answer, points, overlay])
        else:
            self._counts.writerow([name, image.status, *(reply.answer for reply in replies.values()), overlay])
        if self._points:
            self._points.writerows(point_rows(name, replies))

    def _table(self, name: str, columns: Sequence[str]) -> Any:
        file = (self.folder / name).open("w", buffering=1, newline="", encoding="utf-8", errors="backslashreplace")
        table = csv.writer(self._tables.enter_context(file))
        table.writerow(columns)
        return table


def _answered_lines(folder: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The journal's undamaged lines about images that have an answer, each with its offset."""
    if not (folder / JOURNAL_NAME).exists():
        return
    offset = 0
    with (folder / JOURNAL_NAME).open("rb") as journal:
        for text in journal:
            with suppress(ValueError):
                if (line := json.loads(text.decode())).get("overlay"):
                    yield offset, line
            offset += len(text)


def _from_line(line: dict[str, Any]) -> PredictedImage:
    replies = {label: Reply.from_json(reply) for label, reply in line["replies"].items()}
    return PredictedImage(Path(line["path"]), tuple(line["size"]), replies)


def _stamp(path: Path) -> list[int] | None:
    """A file's size and modification time, which show that it has been replaced."""
    with suppress(OSError):
        return [(stat := path.stat()).st_size, stat.st_mtime_ns]
    return None


def point_rows(name: str, replies: Mapping[str, Reply]) -> Iterator[list[Any]]:
    for label, reply in replies.items():
        for point in reply.to_json()["points"]:
            yield [name, as_csv_text(label), point["x"], point["y"], point["confidence"]]


@contextmanager
def claim_prediction_folder(folder: Path) -> Iterator[None]:
    """Lock a new folder, or one with an unfinished prediction."""
    if holds_predictions(folder) and not (folder / PLAN_NAME).exists():
        remove(folder / JOURNAL_NAME)
        raise UserError(f"{folder} already exists; choose another --out")
    is_new, is_locked = not folder.exists(), False
    try:
        with lock_folder(folder, [PLAN_NAME], "--out"):
            is_locked = True
            yield
    finally:
        if is_new and is_locked and {path.name for path in folder.iterdir()} <= {LOCK_NAME}:
            remove(folder)


@contextmanager
def open_prediction_folder(
    folder: Path, settings: dict[str, Any], paths: Sequence[Path], labels: Sequence[str], has_points: bool
) -> Iterator[PredictionFolder]:
    """Start or continue in a claimed folder. `settings` is all that determines the replies."""
    plan = json.loads(json.dumps(settings | {"labels": labels}))
    if not (folder / PLAN_NAME).exists() or not any(_answered_lines(folder)):
        write_json(folder / PLAN_NAME, plan)
    if read_json(folder / PLAN_NAME) != plan:
        raise UserError(
            f"{folder} holds an unfinished prediction by another model, labels or settings; choose another --out"
        )
    try:
        with closing(PredictionFolder(folder, paths, labels, has_points)) as output:
            yield output
    except UserError:
        # Nothing is worth keeping, and the corrected command can use the folder.
        if not any(folder.glob("*.png")) and not (folder / SERVED_NAME).exists():
            for name in (COUNTS_NAME, POINTS_NAME, JOURNAL_NAME, PLAN_NAME):
                remove(folder / name)
        raise


def holds_predictions(folder: Path) -> bool:
    """Whether `folder` is the output of an earlier prediction."""
    if not (folder / COUNTS_NAME).is_file():
        return False
    with (folder / COUNTS_NAME).open("rb") as file:
        header = file.readline(1_000_000).rstrip()
    is_ours = header.startswith((b"image,label,status,", b"image,status,")) and header.endswith(b",overlay")
    return is_ours or (folder / PLAN_NAME).exists()
