"""Prediction on a user's image files, with a line of JSON for each image and label."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pointing.console import note, progress, warn
from pointing.errors import UserError
from pointing.inference.distribution_shift import DistributionShiftCheck
from pointing.inference.pointer import Photo, Pointer, Question
from pointing.inference.prediction_folder import PredictionFolder, preview_if_large
from pointing.inference.prediction_tables import PredictedImage
from pointing.traces.reply import COUNTED_BY, UNREADABLE, Reply

ADVICE = {
    "truncated": "raise --max-new-tokens, or set a smaller --tile",
    "malformed": "name the format that the model writes with --trace",
    "inconsistent": "a point is off the image, or the total is miscounted; check --trace, or set a smaller --tile",
}
"""What to change, for each status with which the model's reply has no count."""


def predict_files(
    pointer: Pointer,
    paths: Sequence[Path],
    labels: Sequence[str],
    skip_unreadable: bool = False,
    as_questions: bool = False,
) -> Iterator[PredictedImage]:
    """Each file's reply for each label, in order. One that is skipped is reported, and is `unreadable`.

    With `as_questions`, each of `labels` is a whole question.
    """
    replies: defaultdict[int, dict[str, Reply]] = defaultdict(dict)
    seen: dict[int, PredictedImage] = {}
    shift_check = DistributionShiftCheck(pointer.handle, pointer.tiling)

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
        seen[index] = PredictedImage(path, image.size, {}, preview_if_large(image))
        if as_questions:
            return Photo(image, image.size, [Question.asked((index, text), text) for text in labels])
        pointer.check_scale(image.size, path)
        shift_check.check(path, image, labels)
        return Photo(image, image.size, [Question((index, label), label) for label in labels])

    photos = filter(None, itertools.starmap(photo, enumerate(paths)))
    # The weights are not loaded until an image has been read. It is popped, so that it is freed once answered.
    first = list(itertools.islice(photos, 1))
    answers = pointer.answer(itertools.chain((first.pop() for _ in range(len(first))), photos))
    for index in range(len(paths)):
        while len(replies[index]) < len(labels):
            for (answered, label), reply in itertools.islice(answers, 1):
                replies[answered][label] = reply
        finished = replies.pop(index)
        yield replace(seen.pop(index), replies={label: finished[label] for label in labels})


def report_files(
    pointer: Pointer,
    paths: Mapping[str, Path],
    labels: Sequence[str],
    output: PredictionFolder | None,
    as_questions: bool = False,
) -> tuple[Counter[str], int]:
    """Print each reply as it comes, after those that `output` already has. `paths` are an `ImageTree`'s files.

    Returns:
        The number of images with each status, and the number of counts that were found.
    """
    statuses: Counter[str] = Counter()
    replies: Counter[str] = Counter()
    sources: set[str] = set()
    marked: list[str] = []

    def show(image: PredictedImage) -> None:
        statuses[image.status] += 1
        marked.extend([f"{image.path} ({image.review})"] if image.review else [])
        for label, reply in image.replies.items():
            print(
                json.dumps(
                    {"image": str(image.path), "question" if as_questions else "label": label} | reply.to_json()
                ),
                flush=True,
            )
            sources.add(reply.counted_by)
            replies[reply.status] += 1

    remaining = paths
    if output:
        remaining = output.remaining
        for name, image in output.finished():
            output.draw_overlay(name, image)
            show(image)
    if len(remaining) < len(paths):
        note(f"{len(paths) - len(remaining)} images are finished and unchanged; {len(remaining)} to go")
    results: Iterable[PredictedImage] = predict_files(
        pointer, list(remaining.values()), labels, len(paths) > 1, as_questions
    )
    if len(remaining) > 1:
        results = progress(results, "predict", total=len(remaining), unit="images")
    for name, image in zip(remaining, results, strict=True):
        if output:
            output.add(name, image)
        show(image)
    if (unread := statuses["unreadable"]) == statuses.total():
        raise UserError(f"none of the {unread} images could be read")
    if unread:
        warn(f"{unread} of {statuses.total()} images could not be read")
    if marked:
        first = marked[0] + ", ..." * (len(marked) > 1)
        warn(f"{len(marked)} of {statuses.total()} images are unlike the training photos and need review: {first}")
    if pointer.info and (pointer.info.count_errors or {}).keys() & (set(labels) - pointer.count_errors.keys()):
        note("a count has no interval if its tiles, views, threshold or prompt are not those that were calibrated")
    if statuses["failed"]:
        warn(f"the requests for {statuses['failed']} images failed; the same command asks for them again")
    for status in [status for status in ADVICE if replies[status]]:
        advice = ADVICE[status]
        if pointer.tiling and pointer.tiling.level(0).views == 1:
            advice += f", or add --views {4 if pointer.tiling.coarser else 2}"
        warn(f"{replies[status]} of {replies.total()} replies are {status}, and have no count: {advice}")
    for source in () if as_questions else sources & COUNTED_BY.keys():
        note(f"{'each count' if len(sources) == 1 else 'the count of a tiled image'} is {COUNTED_BY[source]}")
    return statuses, replies["ok"]
