"""Conversion of labelled images to dataset examples."""

import hashlib
import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import LabelledImage, Missing, scaled
from data_gen.importers.files import files_in
from data_gen.importers.labels import kept_labels, with_settled_labels
from data_gen.importers.source import Source
from data_gen.importers.split_lists import with_listed_splits
from data_gen.importers.splits import UNLISTED, in_order, split_in
from pointing.console import progress, warn
from pointing.errors import UserError
from pointing.example import Example, SceneObject, Size
from pointing.images import IMAGE_SUFFIXES, is_stack, portable_image, read_image_file

MAX_OBJECTS_PER_IMAGE = 100_000
MOST_ZERO_ROWS = 3
"""Absent labels that an image is asked about. With many labels, more would drown the rows that have objects."""
EDGE_PIXELS = 1
"""How far outside an image a point may lie and be moved onto its edge. Tools differ on where a pixel begins."""


class InvalidImage(UserError):
    """A fault of one image, which the rest of an import can do without."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def splits_of(labelled: list[LabelledImage], source: Source) -> dict[str, Iterator[Example]]:
    """All that can be checked without opening an image is checked at once. Images are read as the rows are drawn."""
    _check_objects(labelled, source)
    labelled = with_settled_labels(with_listed_splits(labelled, source), source.labels)
    labels = kept_labels(labelled, source.labels)
    labelled = _without_missing(labelled, source)
    _refuse_shared_files(labelled)
    _tally_undescribed(labelled, source)
    otherwise = UNLISTED if any(image.split == "train" for image in labelled) else "train"
    by_split = defaultdict(list)
    for image in _with_unique_ids(labelled):
        by_split[image.split or otherwise].append(image)
    if unlisted := by_split.get(UNLISTED):
        warn(f"{len(unlisted)} images, such as {unlisted[0].id}, are in none of the source's splits: see `{UNLISTED}`")
    _warn_of_split_words(labelled, source, otherwise)
    for split, images in by_split.items():
        if not any(image.objects or image.uncounted for image in images):
            warn(f"no image of {split} has an object, so all its counts are 0; were its labels withheld?")
    seen: dict[bytes, tuple[str, str]] = {}
    return {split: _rows(split, by_split[split], labels, source, seen) for split in in_order(by_split)}


def _rows(
    split: str, images: list[LabelledImage], labels: list[str], source: Source, seen: dict[bytes, tuple[str, str]]
) -> Iterator[Example]:
    room, twins = source.limit, []
    for image in progress(images, f"import {split}", unit="images"):
        wanted = questions_about(image, labels, source)
        asked = wanted[:room]
        source.skipped.add("rows: past --limit", count=len(wanted) - len(asked))
        try:
            rows = rows_of(image, asked) if asked else []
        except InvalidImage as error:
            if not source.skip_invalid:
                raise UserError(f"{error}; --skip-invalid leaves such images out") from None
            source.skipped.add(f"images: {error.reason}", error)
            continue
        if rows:
            other_split, other = seen.setdefault(hashlib.sha256(rows[0].image or b"").digest(), (split, image.id))
            twins += [f"{image.id} and {other}"] * (other_split != split)
        room = None if room is None else room - len(rows)
        yield from rows
    if twins:
        warn(f"{len(twins)} images of {split} are copies of images in another split, such as {twins[0]}")


def _check_objects(labelled: list[LabelledImage], source: Source) -> None:
    if not any(image.objects for image in labelled):
        raise UserError(f"{source.path} has no labelled objects")
    for image in labelled:
        if len(image.objects) > MAX_OBJECTS_PER_IMAGE:
            raise UserError(f"{image.source} is over the limit of {MAX_OBJECTS_PER_IMAGE:,} objects in an image")
    if doubled := [image for image in labelled if len(set(image.objects)) < len(image.objects)]:
        warn(f"{len(doubled)} images, such as {doubled[0].id}, list the very same object twice; both are counted")


def _without_missing(labelled: list[LabelledImage], source: Source) -> list[LabelledImage]:
    missing = [(image.source, image.file) for image in labelled if isinstance(image.file, Missing)]
    if missing:
        where, first = missing[0]
        some_left = len(missing) < len(labelled)
        if not (source.skip_missing and some_left):
            place = f"its own folder, and {first.namesake} is taken for another" if first.namesake else first.folder
            raise UserError(
                f"{where}: its image {first.name} is not in {place} ({len(missing)} of {len(labelled)} are "
                "missing); name the folder of images with --images" + ", or give --skip-missing" * some_left
            )
        source.skipped.add("images: missing", first.name, len(missing))
    return [image for image in labelled if not isinstance(image.file, Missing)]


def _refuse_shared_files(labelled: list[LabelledImage]) -> None:
    described: dict[Path, LabelledImage] = {}
    for image in labelled:
        if isinstance(image.file, Path) and (other := described.setdefault(image.file, image)) is not image:
            raise UserError(f"{other.source} and {image.source} both describe {image.file}")


def _tally_undescribed(labelled: list[LabelledImage], source: Source) -> None:
    """Nothing says whether these are empty or were never looked at, so they cannot be counted as 0."""
    described = {image.file for image in labelled if isinstance(image.file, Path)}
    if source.path.is_dir() or len(labelled) > 1:
        for folder in sorted({file.parent for file in described}):
            for file in files_in(folder, *IMAGE_SUFFIXES):
                source.skipped.add("images: no annotation names them", file, file not in described)


def _warn_of_split_words(labelled: list[LabelledImage], source: Source, otherwise: str) -> None:
    """`blood_test` is not taken for a split, but it may have been meant as one."""
    for image in labelled:
        path = Path(image.source)
        if image.split is None and path.is_relative_to(source.folder):
            # A file of many images is cited with a place in it. One image's file is named after the image.
            stem = [path.name.partition(".")[0]] * isinstance(image.source, str)
            for name in [*path.relative_to(source.folder).parts[:-1], *stem]:
                if (split := split_in(name)) not in (None, otherwise):
                    warn(f"{name} is not taken for a split, so it goes to {otherwise}; if it is one, call it {split}")
                    return


def _with_unique_ids(labelled: list[LabelledImage]) -> list[LabelledImage]:
    """Namesakes in different folders are told apart by their paths."""
    uses = Counter(image.id for image in labelled)
    paths = {
        at: image.file if isinstance(image.file, Path) else Path(image.source).resolve()
        for at, image in enumerate(labelled)
        if uses[image.id] > 1
    }
    top = os.path.commonpath(list(paths.values())) if paths else ""
    return [
        replace(image, id=paths[at].relative_to(top).as_posix()) if at in paths else image
        for at, image in enumerate(labelled)
    ]


def questions_about(image: LabelledImage, labels: Sequence[str], source: Source) -> list[str]:
    """Which of `labels` get a row: those with objects, and a few that were looked for and are absent."""
    counts = Counter(item.label for item in image.objects)
    others = counts.keys() - set(labels)
    source.skipped.add("objects: not of --label", count=sum(counts[label] for label in others))
    for label in sorted(image.uncounted & set(labels) if source.labels else image.uncounted):
        source.skipped.add("rows: count unknown, as a crowd or a brush mask has the label", f"{image.id}/{label}")
    countable = [label for label in labels if label not in image.uncounted]
    absent = [label for label in countable if label not in counts and (image.marked is None or label in image.marked)]
    draw = random.Random(hashlib.sha256(image.id.encode()).digest())
    zeros = draw.sample(absent, min(len(absent), MOST_ZERO_ROWS))
    asked = [label for label in countable if label in counts or label in zeros]
    wanted = [label for label in asked if source.counts is None or counts[label] in source.counts]
    source.skipped.add("rows: outside --counts", count=len(asked) - len(wanted))
    return wanted


def rows_of(image: LabelledImage, labels: Sequence[str]) -> list[Example]:
    data, size = _read(image)
    _check_frame(image, size)
    objects: dict[str, list[SceneObject]] = {label: [] for label in labels}
    for number, item in enumerate(image.objects, 1):
        if item.label in objects:
            item = scaled(item, size) if image.relative else item
            objects[item.label].append(on_image(item, size, f"{image.source}, object {number}"))
    return [
        Example(f"{image.id}/{label}", image.id, data, *size, "counting", label, len(found), tuple(found))
        for label, found in objects.items()
    ]


def on_image(item: SceneObject, size: Size, where: str) -> SceneObject:
    width, height = size
    if 0 <= item.x <= width and 0 <= item.y <= height:
        return item
    x, y = float(min(max(item.x, 0), width)), float(min(max(item.y, 0), height))
    if not (abs(x - item.x) <= EDGE_PIXELS and abs(y - item.y) <= EDGE_PIXELS):
        message = f"{where}: ({item.x:g}, {item.y:g}) is off the {width}x{height} image"
        raise InvalidImage("an object is off the image", message)
    return replace(item, x=x, y=y)


def _read(image: LabelledImage) -> tuple[bytes, Size]:
    name = image.file if isinstance(image.file, Path) else f"the image inside {image.source}"
    try:
        data = image.file if isinstance(image.file, bytes) else read_image_file(Path(name))
        portable = portable_image(data, name)
    except UserError as error:
        raise InvalidImage("unreadable, or over a limit", str(error)) from None
    if is_stack(data):
        raise InvalidImage("a stack of planes", f"{name} is a stack; save the plane that was labelled as its own image")
    return portable


def _check_frame(image: LabelledImage, size: Size) -> None:
    width, height = size
    if image.declared_size not in (None, size):
        name = image.file.name if isinstance(image.file, Path) else "the image inside it"
        turned = ", once turned upright" if image.declared_size == (height, width) else ""
        raise InvalidImage(
            "not of the declared size",
            "{} declares an image of {}x{}".format(image.source, *image.declared_size or ())
            + f", but {name} is {width}x{height}{turned}, so its coordinates cannot be trusted",
        )
    values = [value for item in image.objects for value in item.box or (item.x, item.y)]
    if not image.relative and min(size) > 16 and values and max(values) <= 1 and any(value % 1 for value in values):
        message = f"{image.source}: every coordinate is between 0 and 1, but pixels are expected"
        raise InvalidImage("coordinates are not pixels", message)
