"""What `pointing predict --out` writes: an overlay of each image, a table of counts and a table of points.

Until it is finished, the folder also holds a journal of the replies, from which the same command continues.
"""

import csv
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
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
PLAN_NAME, JOURNAL_NAME = ".predicting.json", ".predicted.jsonl"

_ONE_LABEL_COLUMNS = "image", "label", "status", "count", "points", "overlay"
POINT_COLUMNS = "image", "label", "x", "y", "confidence"
_OVERLAY_SIDES = 336, 2048
_LARGE_IMAGE_PIXELS = 50_000_000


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
    """Adds one image's replies at a time to a folder that `open_prediction_folder` has locked."""

    def __init__(self, folder: Path, labels: Sequence[str], has_points: bool, files: ExitStack) -> None:
        self.folder, self._has_points, self._files, self._images = folder, has_points, files, 0
        reserved = ("image", "status", "overlay")
        per_label = [f"{label} count" if label in reserved else as_csv_text(label) for label in labels]
        columns = _ONE_LABEL_COLUMNS if len(labels) == 1 else ("image", "status", *per_label, "overlay")
        self._counts = self._table(COUNTS_NAME, columns)
        self._points = self._table(POINTS_NAME, POINT_COLUMNS) if has_points else None
        self._journal = files.enter_context((folder / JOURNAL_NAME).open("a+b", buffering=0))
        self._journal.seek(0)
        # The last line is cut short if its writer was killed.
        self._journal.truncate(self._journal.read().rfind(b"\n") + 1)
        for image in self.finished():
            self._add_rows(image)

    def finished(self) -> Iterator[PredictedImage]:
        """The images that have been added, also by an earlier attempt."""
        with (self.folder / JOURNAL_NAME).open(encoding="utf-8") as lines:
            for line in map(json.loads, lines):
                replies = {label: Reply.from_json(reply) for label, reply in line["replies"].items()}
                yield PredictedImage(Path(line["path"]), tuple(line["size"]), replies)

    def add(self, image: PredictedImage, reader: ImageReader) -> None:
        if image.status != "unreadable":
            side = min(max(_OVERLAY_SIDES[0], *image.size), _OVERLAY_SIDES[1])
            overlay = draw_labels(image.preview or reader.read(image.path), image.replies, side, image.size)
            with atomic_output(self.folder / self._overlay_name(image)) as draft:
                overlay.save(draft, compress_level=1)
        replies = {label: reply.to_json() for label, reply in image.replies.items()}
        self._journal.write(
            json.dumps({"path": str(image.path), "size": image.size, "replies": replies}).encode() + b"\n"
        )
        self._add_rows(image)

    def finish(self) -> None:
        """Make the folder a finished one, which no later command writes to."""
        self._files.close()
        for name in (PLAN_NAME, JOURNAL_NAME):
            remove(self.folder / name)

    def _overlay_name(self, image: PredictedImage) -> str:
        # The number keeps apart images that share a name.
        return f"{self._images + 1}-{file_name_as_text(image.path.stem)[:50]}.png"

    def _add_rows(self, image: PredictedImage) -> None:
        name, replies = as_csv_text(file_name_as_text(str(image.path))), image.replies
        overlay = "" if image.status == "unreadable" else self._overlay_name(image)
        self._images += 1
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
        table = csv.writer(self._files.enter_context(file))
        table.writerow(columns)
        return table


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
    folder: Path, settings: dict[str, Any], labels: Sequence[str], has_points: bool
) -> Iterator[PredictionFolder]:
    """Start or continue in a claimed folder. `settings` is all that determines the replies."""
    plan = json.loads(json.dumps(settings | {"labels": labels}))
    if not (folder / PLAN_NAME).exists():
        write_json(folder / PLAN_NAME, plan)
    if read_json(folder / PLAN_NAME) != plan:
        raise UserError(
            f"{folder} holds an unfinished prediction by another model, labels or settings; choose another --out"
        )
    try:
        with ExitStack() as files:
            yield PredictionFolder(folder, labels, has_points, files)
    except UserError:
        # Nothing is worth keeping, and the corrected command can use the folder.
        if not any(folder.glob("*.png")):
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
