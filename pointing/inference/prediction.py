"""Prediction on a user's image files, with a line of JSON for each image and label."""

import itertools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pointing.console import note, progress, warn
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES
from pointing.images.files import ImageFile
from pointing.inference.distribution_shift import DistributionShiftCheck
from pointing.inference.prediction_folder import (
    PredictedImage,
    PredictionFolder,
    preview_if_large,
    written_by_prediction,
)
from pointing.traces.reply import COUNTED_BY, UNREADABLE, Reply

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

_ADVICE = {
    "truncated": "raise --max-new-tokens, or set a smaller --tile",
    "malformed": "name the format that the model writes with --trace",
    "inconsistent": "their points are off the image, or not their total; check --trace, or set a smaller --tile",
}


def find_images(paths: Sequence[Path]) -> list[Path]:
    """Files as they are named, and the images in and below each folder, with `2.jpg` before `10.jpg`."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path}: no such image file or folder")
        files = list(_files_in(path))
        inside = [file for file in files if _is_image(file)]
        if others := Counter(file.suffix.lower() or file.name for file in set(files) - set(inside)):
            kinds = ", ".join(kind for kind, _ in others.most_common(5))
            note(f"{others.total()} files in {path} are not images that can be read, and are skipped: {kinds}")
        if path.is_dir() and not inside:
            raise UserError(f"{path} holds no images")
        found += sorted(inside, key=_natural_order) or [path]
    return found


def predict_files(
    pointer: "Pointer", paths: Sequence[Path], labels: Sequence[str], skip_unreadable: bool = False
) -> Iterator[PredictedImage]:
    """Each file's reply for each label, in order. One that is skipped is reported, and is `unreadable`."""
    from pointing.inference.pointer import Photo, Question  # It imports torch.

    replies: defaultdict[int, dict[str, Reply]] = defaultdict(dict)
    seen: dict[int, PredictedImage] = {}
    familiarity = DistributionShiftCheck(pointer)

    def photo(index: int, path: Path) -> Photo[tuple[int, str]] | None:
        try:
            image = pointer.image_reader.read(path)
            pointer.check_size(image.size, path)
        except UserError as error:
            if not skip_unreadable:
                raise
            warn(str(error))
            seen[index], replies[index] = PredictedImage(path, (0, 0), {}), dict.fromkeys(labels, UNREADABLE)
            return None
        pointer.check_scale(image.size, path)
        familiarity.check(path, image, labels)
        seen[index] = PredictedImage(path, image.size, {}, preview_if_large(image))
        return Photo(image, image.size, [Question((index, label), label) for label in labels])

    answers = pointer.answer(filter(None, itertools.starmap(photo, enumerate(paths))))
    for index in range(len(paths)):
        while len(replies[index]) < len(labels):
            for (answered, label), reply in itertools.islice(answers, 1):
                replies[answered][label] = reply
        finished = replies.pop(index)
        yield replace(seen.pop(index), replies={label: finished[label] for label in labels})


def report_files(
    pointer: "Pointer", paths: Sequence[Path], labels: Sequence[str], output: PredictionFolder | None
) -> tuple[Counter[str], int]:
    """Print each reply as it comes, after those that `output` already has.

    Returns:
        The number of images with each status, and the number of counts that were found.
    """
    statuses: Counter[str] = Counter()
    replies: Counter[str] = Counter()
    sources: set[str] = set()

    def show(image: PredictedImage) -> None:
        statuses[image.status] += 1
        for label, reply in image.replies.items():
            print(json.dumps({"image": str(image.path), "label": label} | reply.to_json()), flush=True)
            sources.add(reply.counted_by)
            replies[reply.status] += 1

    remaining = dict(enumerate(paths))
    for index, image in output.finished() if output else ():
        show(image)
        del remaining[index]
    if len(remaining) < len(paths):
        note(f"continuing after {len(paths) - len(remaining)} finished images")
    results: Iterable[PredictedImage] = predict_files(pointer, list(remaining.values()), labels, len(paths) > 1)
    if len(paths) > 1:
        results = progress(results, "predict", total=len(remaining), unit="images")
    for index, image in zip(remaining, results, strict=True):
        if output:
            output.add(index, image, pointer.image_reader)
        show(image)
    if (unread := statuses["unreadable"]) == statuses.total():
        raise UserError(f"none of the {unread} images could be read")
    if unread:
        warn(f"{unread} of {statuses.total()} images could not be read")
    if statuses["failed"]:
        warn(f"the requests for {statuses['failed']} images failed; the same command asks for them again")
    for status in [status for status in _ADVICE if replies[status]]:
        advice = _ADVICE[status] + (", or add --views 2" if pointer.tiling and pointer.tiling.views == 1 else "")
        warn(f"{replies[status]} of {replies.total()} replies are {status}, and have no count: {advice}")
    for source in sources & COUNTED_BY.keys():
        note(f"{'each count' if len(sources) == 1 else 'the count of a tiled image'} is {COUNTED_BY[source]}")
    return statuses, replies["ok"]


def _files_in(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, without hidden ones and those that an earlier prediction wrote."""
    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        names = [*folders, *files]
        skipped = set(names) if os.path.realpath(parent) in seen else {name for name in names if name.startswith(".")}
        skipped |= written_by_prediction(Path(parent), names) if seen else set()
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(set(folders) - skipped)
        yield from (Path(parent, name) for name in files if name not in skipped)


def _is_image(file: Path) -> bool:
    """A file with an image's suffix is one even if it is damaged, so that it gets a row. Any other goes by content."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        return file.is_file() and bool(ImageFile(file, file).header())
    except UserError:
        return False


def _natural_order(path: Path) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", str(path).casefold())]
