"""Prediction on a user's image files, with a line of JSON for each image and label."""

import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pointing.console import note, progress, warn
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES, decode_image, is_stack, read_image_file
from pointing.inference.distribution_shift import DistributionShiftCheck
from pointing.inference.prediction_folder import PredictionFolder, holds_predictions
from pointing.traces.reply import COUNTED_BY, Reply

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

UNREADABLE = Reply("", "unreadable")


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


def predict_files(
    pointer: "Pointer", paths: Sequence[Path], labels: Sequence[str]
) -> Iterator[tuple[Path, dict[str, Reply]]]:
    """Each file's reply for each label, in order. One that cannot be read is reported, and is `unreadable`."""
    from pointing.inference.pointer import Photo, Question  # It imports torch.

    replies: defaultdict[int, dict[str, Reply]] = defaultdict(dict)
    familiarity = DistributionShiftCheck(pointer)

    def photos() -> Iterator[Photo[tuple[int, str]]]:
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
                replies[index] = dict.fromkeys(labels, UNREADABLE)
                continue
            familiarity.check(path, image, labels)
            yield Photo(image, image.size, [Question((index, label), label) for label in labels])

    answers = pointer.answer(photos())
    for index, path in enumerate(paths):
        while len(replies[index]) < len(labels):
            for (answered, label), reply in itertools.islice(answers, 1):
                replies[answered][label] = reply
        finished = replies.pop(index)
        yield path, {label: finished[label] for label in labels}


def report_files(pointer: "Pointer", paths: Sequence[Path], labels: Sequence[str], folder: Path | None) -> None:
    """Print each reply as it comes. `folder` gets the overlays, the table of counts and the table of points."""
    results, unread = predict_files(pointer, paths, labels), 0
    sources: set[str] = set()
    tracked = progress(results, "predict", total=len(paths), unit="images") if len(paths) > 1 else results
    with PredictionFolder(folder, labels, pointer.format.has_points) if folder else nullcontext() as output:
        for path, replies in tracked:
            for label, reply in replies.items():
                print(json.dumps({"image": str(path), "label": label} | reply.to_json()), flush=True)
                sources.add(reply.counted_by)
                if reply.failed_tiles and reply.status == "ok" and pointer.tiling and pointer.tiling.views == 1:
                    warn(f"{path}: {reply.failed_tiles} tiles had no readable reply for {label}; --views 2 covers them")
            unread += UNREADABLE in replies.values()
            if output:
                output.add(path, replies)
    if unread == len(paths):
        raise UserError(f"none of the {unread} images could be read")
    if unread:
        warn(f"{unread} of {len(paths)} images could not be read")
    for source in sources & COUNTED_BY.keys():
        note(f"{'each count' if len(sources) == 1 else 'the count of a tiled image'} is {COUNTED_BY[source]}")


def _images_in(folder: Path) -> Iterator[Path]:
    """The images in and below a folder, without hidden files and the overlays of an earlier prediction."""
    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        again = os.path.realpath(parent) in seen or (bool(seen) and holds_predictions(Path(parent)))
        seen.add(os.path.realpath(parent))
        folders[:] = [] if again else sorted(name for name in folders if not name.startswith("."))
        names = [] if again else [name for name in files if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if Path(name).suffix.lower() in IMAGE_SUFFIXES)


def _natural_order(path: Path) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", str(path).casefold())]
