"""Answering for a user's own image files: a line of JSON for each, and overlays and a table of counts."""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from pointing.console import progress, warn
from pointing.errors import UserError
from pointing.example import Size
from pointing.images import IMAGE_SUFFIXES, decode_image, is_stack, read_image_file
from pointing.replies import Reply
from pointing.reports.overlay import draw_points

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

COUNTS_NAME = "counts.csv"
UNREADABLE = Reply("", "unreadable")

_COLUMNS = "image", "label", "status", "count", "points", "overlay"
_OVERLAY_SIDES = 336, 2048
_MOST_WARNINGS = 5


def find_images(paths: Sequence[Path]) -> list[Path]:
    """Files as they are named, and the images in and below each folder, with `2.jpg` before `10.jpg`."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path}: no such image file or folder")
        inside = list(_images_in(path))
        if path.is_dir() and not inside:
            raise UserError(f"{path} holds no images")
        found += sorted(inside, key=_natural_order) or [path]
    return found


def predict_files(pointer: "Pointer", paths: Sequence[Path], label: str) -> Iterator[tuple[Path, Reply]]:
    """Each file's reply, in order. One that cannot be read is reported, and its status is `unreadable`."""
    replies: dict[int, Reply] = {}

    def questions() -> Iterator[tuple[int, Image.Image, str, Size]]:
        unfamiliar = 0
        for index, path in enumerate(paths):
            try:
                image = decode_image(data := read_image_file(path), path)
                if is_stack(data):
                    raise UserError(f"{path} is a stack of several planes; save the one to count by itself")
                pointer.check_size(image.size, path)
            except (UserError, OSError) as error:
                if len(paths) == 1:
                    raise
                warn(str(error))
                replies[index] = UNREADABLE
                continue
            if unfamiliar < _MOST_WARNINGS and (unlike := pointer.unfamiliar(image, label)):
                unfamiliar += 1
                warn(f"{path} is {unlike}, so the answer means little")
            yield index, image, pointer.question(label), image.size

    answers = pointer.stream(questions())
    for index, path in enumerate(paths):
        while index not in replies:
            replies.update([answer] if (answer := next(answers, None)) else [])
        yield path, replies.pop(index)


def report_files(pointer: "Pointer", paths: Sequence[Path], label: str, folder: Path | None) -> None:
    """Print each reply as it comes. `folder` gets the overlays and the table."""
    rows, replies = [], predict_files(pointer, paths, label)
    shown = progress(replies, "predict", total=len(paths), unit="images") if len(paths) > 1 else replies
    for number, (path, reply) in enumerate(shown, 1):
        print(json.dumps({"image": str(path)} | reply.to_json()), flush=True)
        # The number keeps apart images that share a name.
        overlay = f"{number}-{path.stem[:50]}.png" if folder and reply is not UNREADABLE else ""
        if folder and overlay:
            image = decode_image(read_image_file(path), path)
            side = min(max(_OVERLAY_SIDES[0], *image.size), _OVERLAY_SIDES[1])
            draw_points(image, reply.points, side=side).save(folder / overlay, compress_level=1)
        points = len(reply.points) if reply.status == "ok" and pointer.format.has_points else None
        rows.append([_as_text(str(path)), _as_text(label), reply.status, reply.answer, points, overlay])
    if unread := sum(row[2] == UNREADABLE.status for row in rows):
        if unread == len(rows):
            raise UserError(f"none of the {unread} images could be read")
        warn(f"{unread} of {len(rows)} images could not be read")
    if folder:
        with (folder / COUNTS_NAME).open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            csv.writer(file).writerows([_COLUMNS, *rows])


def _images_in(folder: Path) -> Iterator[Path]:
    """Hidden files are left out, and so are the overlays of an earlier prediction."""
    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        again = os.path.realpath(parent) in seen or (bool(seen) and _holds_overlays(Path(parent)))
        seen.add(os.path.realpath(parent))
        folders[:] = [] if again else sorted(name for name in folders if not name.startswith("."))
        names = [] if again else [name for name in files if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if Path(name).suffix.lower() in IMAGE_SUFFIXES)


def _holds_overlays(folder: Path) -> bool:
    return (folder / COUNTS_NAME).is_file() and (folder / COUNTS_NAME).read_bytes().startswith(
        ",".join(_COLUMNS).encode()
    )


def _natural_order(path: Path) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", str(path).casefold())]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + cell if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else cell
