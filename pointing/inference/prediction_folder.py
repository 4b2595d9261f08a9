"""The folder that `pointing predict --out` keeps up to date with a tree of images.

Its journal holds the reply about each image, and stays. The tables and the overlays are made from it, so continuing
after a kill and adding the images that have arrived since are the same thing.
"""

import csv
import json
import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from pointing.atomic import LOCK_NAME, lock_folder, remove
from pointing.errors import UserError
from pointing.inference.image_files import ImageTree, distinct_names
from pointing.inference.journal import JOURNAL_MARKER, Entry, Journal
from pointing.inference.prediction_tables import (
    COUNTS_NAME,
    POINTS_NAME,
    TOTALS_NAME,
    Columns,
    PredictedImage,
    Table,
    overlays_listed_in,
    write_tables,
)
from pointing.inference.written_files import WrittenFiles
from pointing.reports.overlay import draw_labels, resize_longer_side
from pointing.runs.results import RESULTS_NAME
from pointing.traces.reply import MISSING, Reply

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

_OVERLAY_SIDES = 336, 2048
_OVERLAY_SUFFIXES = ".jpg", ".jpeg", ".png"
_LARGE_IMAGE_PIXELS = 50_000_000
_TABLE_UPDATES = 10
"""The tables are written anew about this many times while a whole tree is counted."""


def preview_if_large(image: Image.Image) -> Image.Image | None:
    return resize_longer_side(image, _OVERLAY_SIDES[1]) if math.prod(image.size) > _LARGE_IMAGE_PIXELS else None


class PredictionFolder:
    """Adds one image's replies at a time. An image is known by its path in the tree."""

    def __init__(
        self,
        journal: Journal,
        record: Callable[[Entry], None],
        tree: ImageTree,
        pointer: "Pointer",
        labels: Sequence[str],
        as_questions: bool,
    ) -> None:
        self.folder, self._journal, self._record = journal.output, journal, record
        self._tree, self._pointer, self._labels, self._as_questions = tree, pointer, labels, as_questions
        # They are taken before any image is read, so one that changes meanwhile is counted again by the next run.
        self.stamps = {name: _stamp(path) for name, path in tree.files.items()}
        names = [name if Path(name).suffix.lower() in _OVERLAY_SUFFIXES else f"{name}.png" for name in tree.files]
        self._overlays = {name: f"overlays/{it}" for name, it in zip(tree.files, distinct_names(names), strict=True)}
        self._entries: dict[str, str] = {}
        """Each finished image's entry, as JSON, which takes a fraction of the memory of its points."""
        self._read_journal()
        self._files = WrittenFiles(self.folder, (self.folder / JOURNAL_MARKER).with_name("written.txt"))
        current = dict.fromkeys((COUNTS_NAME, POINTS_NAME, TOTALS_NAME) if self._entries else (), "")
        current |= {self._overlays[name]: self.stamps[name] for name in self._entries}
        self._files.remove(lambda name, source: current.get(name) != source)
        self._added, self._statuses = 0, set[str]()
        self._has_answer = bool(self._entries)

    @property
    def remaining(self) -> dict[str, Path]:
        return {name: path for name, path in self._tree.files.items() if name not in self._entries}

    def finished(self) -> Iterator[tuple[str, PredictedImage]]:
        """The images that have been added, also by an earlier run, in the order of the tree."""
        return ((name, self._image(name)) for name in self._tree.files if name in self._entries)

    def add(self, name: str, image: PredictedImage) -> None:
        replies = {label: reply.to_json() for label, reply in image.replies.items()}
        entry = self._keep(name, {"size": image.size, "status": image.status, "replies": replies})
        if image.is_answered:
            self._has_answer = True
            self._record(entry)
        self._statuses.add(image.status)
        self.draw_overlay(name, replace(self._image(name), preview=image.preview))
        if self._added % math.ceil(len(self.stamps) / _TABLE_UPDATES) == 0 and len(self._entries) < len(self.stamps):
            self.write_tables()
        self._added += 1

    def draw_overlay(self, name: str, image: PredictedImage) -> None:
        """Draw it, unless it is already there."""
        if image.has_overlay and not self._files.has(self._overlays[name]):
            side = min(max(_OVERLAY_SIDES[0], *image.size), _OVERLAY_SIDES[1])
            picture = image.preview or self._pointer.image_reader.read(image.path)
            overlay = draw_labels(picture, image.replies, side, image.size, self._as_questions)
            with self._files.writing(self._overlays[name], self.stamps[name]) as draft:
                overlay.save(draft, compress_level=1, quality=90, subsampling=0)

    def write_tables(self) -> None:
        """Every image has a row, which is `pending` until it has been added."""

        def open_table(name: str) -> Table:
            draft = stack.enter_context(self._files.writing(name))
            file = stack.enter_context(draft.open("w", newline="", encoding="utf-8", errors="backslashreplace"))
            return csv.writer(file).writerows

        images = ((name, self._image(name), it if self._files.has(it) else "") for name, it in self._overlays.items())
        with ExitStack() as stack:
            columns = Columns.of(self._pointer, self._labels)
            write_tables(open_table, images, columns, self._pointer.format.has_points, self._as_questions)

    def finish(self) -> None:
        """Leave in the journal only the replies that the next run can use.

        One with no count is kept too, as the model would repeat it. If no image has an answer, none is kept, so that
        the next run may use other settings.
        """
        self.write_tables()
        self._files.compact()
        lines = (self._entries[name] for name in self._tree.files if self._has_answer)
        kept = (line for line in lines if json.loads(line)["status"] not in MISSING)
        self._journal.rewrite(kept, keep_served="failed" in self._statuses)

    def discard(self) -> None:
        self._files.remove(lambda name, source: True)
        self._journal.close()

    def _read_journal(self) -> None:
        """Take the entries whose image is unchanged. It is at the same place on the disk, or in a tree that moved."""
        root = str(self._tree.root)
        names = {self._tree.root / name: name for name in self._tree.files}
        is_same_tree, gone = False, []
        for entry in self._journal.entries():
            path = Path(entry["root"], entry["name"])
            name = names.get(path) or entry["name"]
            is_same_tree |= entry["root"] == root or path in names
            if self.stamps.get(name) == entry["stamp"]:
                self._keep(name, entry)
            elif path not in names:
                gone.append(path)
        # Images that were deleted lose their rows. Those that are only not named are a sign of a mistaken command.
        other = next(filter(os.path.exists, gone), None) if is_same_tree or self._entries else next(iter(gone), None)
        if other:
            raise UserError(
                f"{self.folder} holds the counts of other images, such as {other}; "
                "name those too, or choose another --out"
            )

    def _keep(self, name: str, entry: Entry) -> Entry:
        entry = entry | {"root": str(self._tree.root), "name": name, "stamp": self.stamps[name]}
        self._entries[name] = json.dumps(entry)
        return entry

    def _image(self, name: str) -> PredictedImage:
        entry = json.loads(self._entries.get(name, '{"size": [0, 0], "replies": {}}'))
        replies = {label: Reply.from_json(reply) for label, reply in entry["replies"].items()}
        return PredictedImage(self._tree.files[name], tuple(entry["size"]), replies)


def _stamp(path: Path) -> str:
    """A file's size and modification time, and a checksum of its middle: raw images from one archive share both."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek((stat := path.stat()).st_size // 2)
                return f"{stat.st_size} {stat.st_mtime_ns} {zlib.crc32(file.read(4096))}"
    return "unknown"


@contextmanager
def claim_prediction_folder(folder: Path) -> Iterator[None]:
    """Lock a new folder, or one with a prediction's journal."""
    if not Journal(folder).is_open and overlays_listed_in(folder) is not None:
        raise UserError(f"{folder} already exists, and has no journal to continue from; choose another --out")
    is_new, is_locked = not folder.exists(), False
    try:
        with lock_folder(folder, [JOURNAL_MARKER], "--out"):
            is_locked = True
            yield
    finally:
        if is_new and is_locked and {path.name for path in folder.iterdir()} <= {LOCK_NAME}:
            remove(folder)


@contextmanager
def open_prediction_folder(
    folder: Path, pointer: "Pointer", tree: ImageTree, labels: Sequence[str], as_questions: bool = False
) -> Iterator[PredictionFolder]:
    """Start or continue in a claimed folder. The tables are written when the block ends, however it does."""
    journal = Journal(folder)
    if (folder / RESULTS_NAME).exists():
        raise UserError(f"{folder} holds an evaluation; choose another --out")
    journal.start({"layout": "tree"} | pointer.fingerprint() | {"questions" if as_questions else "labels": labels})
    output = None
    try:
        with journal.recording(pointer.backend) as record:
            yield (output := PredictionFolder(journal, record, tree, pointer, labels, as_questions))
    except BaseException as error:
        if output and isinstance(error, UserError) and journal.is_empty:
            # Nothing is worth keeping, and the corrected command can use the folder.
            output.discard()
        elif output:
            output.write_tables()
        raise
    output.finish()
