"""What `pointing predict --out` writes: an overlay of each image, a table of counts and a table of points."""

import csv
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from pointing.images import decode_image, read_image_file
from pointing.reports.overlay import draw_labels
from pointing.text_files import as_csv_text
from pointing.traces.reply import Reply

COUNTS_NAME, POINTS_NAME = "counts.csv", "points.csv"

_ONE_LABEL_COLUMNS = "image", "label", "status", "count", "points", "overlay"
_POINT_COLUMNS = "image", "label", "x", "y", "confidence"
_OVERLAY_SIDES = 336, 2048


class PredictionFolder:
    """Within its `with` block, adds one image's replies at a time to an existing folder."""

    def __init__(self, folder: Path, labels: Sequence[str], has_points: bool) -> None:
        self._folder, self._labels, self._has_points = folder, labels, has_points
        self._files, self._images = ExitStack(), 0

    def __enter__(self) -> Self:
        reserved = ("image", "status", "overlay")
        per_label = [f"{label} count" if label in reserved else as_csv_text(label) for label in self._labels]
        columns = _ONE_LABEL_COLUMNS if len(self._labels) == 1 else ("image", "status", *per_label, "overlay")
        self._counts = self._table(COUNTS_NAME, columns)
        self._points = self._table(POINTS_NAME, _POINT_COLUMNS) if self._has_points else None
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def add(self, path: Path, replies: Mapping[str, Reply]) -> None:
        self._images += 1
        name, overlay = as_csv_text(str(path)), ""
        status = next((reply.status for reply in replies.values() if reply.status != "ok"), "ok")
        if status != "unreadable":
            # The number keeps apart images that share a name.
            overlay = f"{self._images}-{path.stem[:50]}.png"
            image = decode_image(read_image_file(path), path)
            side = min(max(_OVERLAY_SIDES[0], *image.size), _OVERLAY_SIDES[1])
            draw_labels(image, replies, side).save(self._folder / overlay, compress_level=1)
        if len(replies) == 1:
            [(label, reply)] = replies.items()
            points = len(reply.points) if status == "ok" and self._has_points else None
            self._counts.writerow([name, as_csv_text(label), status, reply.answer, points, overlay])
        else:
            self._counts.writerow([name, status, *(reply.answer for reply in replies.values()), overlay])
        if self._points:
            self._points.writerows(
                [name, as_csv_text(label), point["x"], point["y"], point["confidence"]]
                for label, reply in replies.items()
                for point in reply.to_json()["points"]
            )

    def _table(self, name: str, columns: Sequence[str]) -> Any:
        file = (self._folder / name).open("w", newline="", encoding="utf-8", errors="backslashreplace")
        table = csv.writer(self._files.enter_context(file))
        table.writerow(columns)
        return table


def holds_predictions(folder: Path) -> bool:
    """Whether `folder` is the output of an earlier prediction."""
    if not (folder / COUNTS_NAME).is_file():
        return False
    with (folder / COUNTS_NAME).open("rb") as file:
        header = file.readline(1_000_000).rstrip()
    return header.startswith((b"image,label,status,", b"image,status,")) and header.endswith(b",overlay")
