"""Conversion of labelled images to dataset examples, one per image and label, with consistency checks."""

import hashlib
import math
import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import LabelledImage, MissingImage
from data_gen.importers.coordinate_frames import EDGE_TOLERANCE_PIXELS, to_upright_pixels
from data_gen.importers.files import files_in
from data_gen.importers.labels import select_labels, unify_labels
from data_gen.importers.mosaics import cut_into_parts
from data_gen.importers.source import ImportSource
from data_gen.importers.split_lists import apply_split_lists
from data_gen.importers.splits import UNLISTED, sorted_splits, split_from_name
from pointing.console import note, progress, warn
from pointing.errors import UserError
from pointing.example import Example, SceneObject, Size
from pointing.images import IMAGE_SUFFIXES, MAX_STORED_PIXELS, StackError
from pointing.images.files import ImageFile
from pointing.text_files import file_name_as_text

MAX_OBJECTS_PER_IMAGE = 100_000
MAX_ABSENT_LABELS = 3
"""Maximum number of zero-count examples per image. With many labels, they would otherwise swamp the others."""


class InvalidImageError(UserError):
    """A problem with a single image, which the import can skip."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def convert_to_examples(labelled_images: list[LabelledImage], source: ImportSource) -> dict[str, Iterator[Example]]:
    """Convert labelled images to an iterator of examples for each split.

    Checks that do not need the image data run immediately. Images are loaded lazily, as the iterators are consumed.
    """
    _check_objects(labelled_images, source)
    labelled_images = unify_labels(apply_split_lists(labelled_images, source), source.labels)
    labels = select_labels(labelled_images, source.labels)
    labelled_images = _drop_missing_images(labelled_images, source)
    _check_unique_files(labelled_images)
    _report_unannotated_images(labelled_images, source)
    default_split = UNLISTED if any(image.split == "train" for image in labelled_images) else "train"
    by_split = defaultdict(list)
    for image in _with_unique_ids(to_upright_pixels(labelled_images, source)):
        by_split[image.split or default_split].append(replace(image, id=file_name_as_text(image.id)))
    if unlisted := by_split.get(UNLISTED):
        warn(f"{len(unlisted)} images, such as {unlisted[0].id}, are in none of the source's splits: see `{UNLISTED}`")
    _warn_about_ignored_split_names(labelled_images, source, default_split)
    for split, images in by_split.items():
        if not any(image.objects or image.uncountable_labels for image in images):
            warn(f"no image of {split} has an object, so all its counts are 0; were its labels withheld?")
    first_by_hash: dict[bytes, tuple[str, str]] = {}
    return {
        split: _split_examples(split, by_split[split], labels, source, first_by_hash)
        for split in sorted_splits(by_split)
    }


def _split_examples(
    split: str,
    images: list[LabelledImage],
    labels: list[str],
    source: ImportSource,
    first_by_hash: dict[bytes, tuple[str, str]],
) -> Iterator[Example]:
    remaining, duplicates = source.limit, []
    tracked = progress(images, f"import {split}", unit="images")
    for image in (part for whole in tracked for part in _parts_of(whole, source)):
        all_queries = _select_queries(image, labels, source)
        queries = all_queries[:remaining]
        source.skipped.add("rows: past --limit", count=len(all_queries) - len(queries))
        examples = []
        with _skipping_invalid(source):
            examples = _image_examples(image, queries, source) if queries else []
        if examples:
            image_hash = hashlib.sha256(examples[0].image or b"").digest()
            other_split, other_id = first_by_hash.setdefault(image_hash, (split, image.id))
            if other_split != split:
                duplicates.append(f"{image.id} and {other_id}")
        remaining = None if remaining is None else remaining - len(examples)
        yield from examples
    if duplicates:
        warn(f"{len(duplicates)} images of {split} are copies of images in another split, such as {duplicates[0]}")


@contextmanager
def _skipping_invalid(source: ImportSource) -> Iterator[None]:
    try:
        yield
    except InvalidImageError as error:
        if not source.skip_invalid:
            raise UserError(f"{error}; --skip-invalid leaves such images out") from None
        source.skipped.add(f"images: {error.reason}", error)


@contextmanager
def _reading(image: LabelledImage) -> Iterator[ImageFile]:
    assert not isinstance(image.file, MissingImage)
    try:
        yield ImageFile(image.file, image.file if isinstance(image.file, Path) else f"the image inside {image.origin}")
    except UserError as error:
        reason = "a stack of planes" if isinstance(error, StackError) else "unreadable, or over a limit"
        raise InvalidImageError(reason, str(error)) from None


def _parts_of(image: LabelledImage, source: ImportSource) -> Iterator[LabelledImage]:
    """Yield the image itself or, if it is too large for one example, its parts."""
    size = (0, 0)
    with suppress(UserError), _reading(image) as file:
        size = file.header().size
    if math.prod(size) <= MAX_STORED_PIXELS:
        yield image
        return
    with _skipping_invalid(source):
        _check_coordinate_frame(image, size)
        objects = tuple(clamp_to_image(item, size, str(image.origin)) for item in image.objects)
        with _reading(image) as file:
            picture = source.reader.read(file.content, file.name)
        note(f"{image.id} is {size[0]}x{size[1]}, so it is stored in parts, each named after its top left corner")
        yield from cut_into_parts(replace(image, objects=objects), picture)


def _check_objects(labelled_images: list[LabelledImage], source: ImportSource) -> None:
    if not any(image.objects for image in labelled_images):
        raise UserError(f"{source.path} has no labelled objects")
    for image in labelled_images:
        if len(image.objects) > MAX_OBJECTS_PER_IMAGE:
            raise UserError(f"{image.origin} is over the limit of {MAX_OBJECTS_PER_IMAGE:,} objects in an image")
    ids = [image.id for image in labelled_images if len(set(image.objects)) < len(image.objects)]
    if ids:
        warn(f"{len(ids)} images, such as {ids[0]}, list the very same object twice; both are counted")


def _drop_missing_images(labelled_images: list[LabelledImage], source: ImportSource) -> list[LabelledImage]:
    missing = [(image.origin, image.file) for image in labelled_images if isinstance(image.file, MissingImage)]
    if missing:
        where, first = missing[0]
        some_found = len(missing) < len(labelled_images)
        if not (source.skip_missing and some_found):
            place = (
                f"its own folder, and {first.same_name_file} is taken for another"
                if first.same_name_file
                else first.folder
            )
            hint = ", or give --skip-missing" if some_found else ""
            raise UserError(
                f"{where}: its image {first.name} is not in {place} ({len(missing)} of {len(labelled_images)} are "
                f"missing); name the folder of images with --images{hint}"
            )
        source.skipped.add("images: missing", first.name, len(missing))
    return [image for image in labelled_images if not isinstance(image.file, MissingImage)]


def _check_unique_files(labelled_images: list[LabelledImage]) -> None:
    annotated: dict[Path, LabelledImage] = {}
    for image in labelled_images:
        if isinstance(image.file, Path) and (other := annotated.setdefault(image.file, image)) is not image:
            raise UserError(f"{other.origin} and {image.origin} both describe {image.file}")


def _report_unannotated_images(labelled_images: list[LabelledImage], source: ImportSource) -> None:
    """Report images that no annotation mentions. They may be empty or unannotated, so they cannot be counted as 0."""
    annotated = {image.file for image in labelled_images if isinstance(image.file, Path)}
    masks = {image.origin.resolve() for image in labelled_images if isinstance(image.origin, Path)}
    if source.path.is_dir() or len(labelled_images) > 1:
        for folder in sorted({file.parent for file in annotated}):
            for file in files_in(folder, *IMAGE_SUFFIXES):
                if file not in annotated and file not in masks:
                    source.skipped.add("images: no annotation names them", file)


def _warn_about_ignored_split_names(
    labelled_images: list[LabelledImage], source: ImportSource, default_split: str
) -> None:
    """Warn about a name such as `blood_test`, which is not treated as a split but may have been meant as one."""
    for image in labelled_images:
        path = Path(image.origin)
        if image.split is None and path.is_relative_to(source.folder):
            # Only a multi-image file, whose origin is a string with a position, can be named after a split. A per-image
            # file is named after its image.
            stem = [path.name.partition(".")[0]] if isinstance(image.origin, str) else []
            for name in [*path.relative_to(source.folder).parts[:-1], *stem]:
                if (split := split_from_name(name)) not in (None, default_split):
                    warn(
                        f"{name} is not taken for a split, so it goes to {default_split}; if it is one, call it {split}"
                    )
                    return


def _with_unique_ids(labelled_images: list[LabelledImage]) -> list[LabelledImage]:
    """Replace duplicate ids, from files with the same name in different folders, with relative paths."""
    id_counts = Counter(image.id for image in labelled_images)
    paths = {
        index: image.file if isinstance(image.file, Path) else Path(image.origin).resolve()
        for index, image in enumerate(labelled_images)
        if id_counts[image.id] > 1
    }
    common_root = os.path.commonpath(list(paths.values())) if paths else ""
    return [
        replace(image, id=paths[index].relative_to(common_root).as_posix()) if index in paths else image
        for index, image in enumerate(labelled_images)
    ]


def _select_queries(image: LabelledImage, labels: Sequence[str], source: ImportSource) -> list[str]:
    """Return the labels that get an example: those with objects, and a few that were annotated but are absent."""
    counts = Counter(item.label for item in image.objects)
    excluded_labels = counts.keys() - set(labels)
    source.skipped.add("objects: not of --label", count=sum(counts[label] for label in excluded_labels))
    for label in sorted(image.uncountable_labels & set(labels) if source.labels else image.uncountable_labels):
        source.skipped.add("rows: count unknown, as with a crowd, a brush mask or no reply", f"{image.id}/{label}")
    countable = [label for label in labels if label not in image.uncountable_labels]
    absent = [
        label
        for label in countable
        if label not in counts and (image.annotated_labels is None or label in image.annotated_labels)
    ]
    rng = random.Random(hashlib.sha256(image.id.encode()).digest())
    sampled_absent = rng.sample(absent, min(len(absent), MAX_ABSENT_LABELS))
    candidates = [label for label in countable if label in counts or label in sampled_absent]
    queries = [label for label in candidates if source.counts is None or counts[label] in source.counts]
    source.skipped.add("rows: outside --counts", count=len(candidates) - len(queries))
    return queries


def _image_examples(image: LabelledImage, labels: Sequence[str], source: ImportSource) -> list[Example]:
    with _reading(image) as file:
        data, size = source.reader.portable(file.content, file.name)
    _check_coordinate_frame(image, size)
    objects: dict[str, list[SceneObject]] = {label: [] for label in labels}
    for number, item in enumerate(image.objects, 1):
        if item.label in objects:
            objects[item.label].append(clamp_to_image(item, size, f"{image.origin}, object {number}"))
    return [
        Example(f"{image.id}/{label}", image.id, data, *size, "counting", label, len(found), tuple(found))
        for label, found in objects.items()
    ]


def clamp_to_image(item: SceneObject, size: Size, where: str) -> SceneObject:
    """Move an object that is just outside the image to its edge. Raise an error if it is further outside."""
    width, height = size
    if 0 <= item.x <= width and 0 <= item.y <= height:
        return item
    x, y = float(min(max(item.x, 0), width)), float(min(max(item.y, 0), height))
    if not (abs(x - item.x) <= EDGE_TOLERANCE_PIXELS and abs(y - item.y) <= EDGE_TOLERANCE_PIXELS):
        message = f"{where}: ({item.x:g}, {item.y:g}) is off the {width}x{height} image"
        raise InvalidImageError("an object is off the image", message)
    return replace(item, x=x, y=y)


def _check_coordinate_frame(image: LabelledImage, size: Size) -> None:
    width, height = size
    if image.declared_size is not None and image.declared_size != size:
        declared_width, declared_height = image.declared_size
        name = image.file.name if isinstance(image.file, Path) else "the image inside it"
        rotation_note = ", once turned upright" if image.declared_size == (height, width) else ""
        raise InvalidImageError(
            "not of the declared size",
            f"{image.origin} declares an image of {declared_width}x{declared_height}, "
            f"but {name} is {width}x{height}{rotation_note}, so its coordinates cannot be trusted",
        )
    values = [value for item in image.objects for value in item.box or (item.x, item.y)]
    if (
        not image.was_converted
        and min(size) > 16
        and values
        and max(values) <= 1
        and any(value % 1 for value in values)
    ):
        message = f"{image.origin}: every coordinate is between 0 and 1, but pixels are expected"
        raise InvalidImageError("coordinates are not pixels", message)
