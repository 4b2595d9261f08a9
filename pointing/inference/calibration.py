"""Calibrating a finished checkpoint: its confidence thresholds, its count intervals and the check of new photos."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pointing.console import note, progress
from pointing.dataset import Dataset
from pointing.dataset.reading import VALIDATION_SPLIT
from pointing.example import Example
from pointing.images import appearance
from pointing.images.appearance import Appearance
from pointing.inference.pointer import Pointer, group_by_image
from pointing.inference.tiles import Tiling
from pointing.runs.checkpoint import TrainingData
from pointing.scoring import intervals
from pointing.scoring.intervals import CountErrors, fit_count_errors
from pointing.scoring.matching import HitRule
from pointing.scoring.metrics import within_region
from pointing.scoring.threshold import choose_threshold
from pointing.traces import Point
from pointing.traces.reply import Reply

MAX_TILES = 40_000
_PHOTOS_WITHIN = (10, math.inf), (40, 60_000), (math.inf, MAX_TILES)
"""Calibration may use this many photos if they have at most that many tiles. Intervals from few photos vary more."""
_LABELLED_SHARE = 0.75
"""The errors in a small part of a photo understate those of a whole one, so they give no interval."""


def calibrate(pointer: Pointer, dataset: Dataset) -> None:
    """Write what the validation split shows into the checkpoint's `pointing.json`, unless it is there already."""
    # What is stored must suit the checkpoint's own tiles, whichever ones this run is evaluated with.
    pointer = pointer.with_settings(tile=None, min_confidence=0)
    info, tiling = pointer.info, pointer.tiling
    assert info and info.crops and tiling
    if info.min_confidence is not None:
        return
    photos = dataset.card.splits[VALIDATION_SPLIT].images, _affordable_photos(dataset, tiling)
    total = sum(1 for _ in _sample(dataset.examples(VALIDATION_SPLIT, images=False), *photos))
    rows = enumerate(_sample(dataset.examples(VALIDATION_SPLIT), *photos))
    replies = pointer.answer(group_by_image(((place, replace(row, image=None)), row) for place, row in rows))
    finished = sorted(progress(replies, "calibrate", total=total, unit="examples"), key=lambda pair: pair[0][0])
    answered = [(row, reply) for (_, row), reply in finished]
    pointer.unload()
    thresholds = choose_thresholds(answered, info.training_data.labels, HitRule.for_dataset(dataset))
    errors = _count_errors(answered, thresholds)
    update = {
        "min_confidence": thresholds,
        "count_errors": errors,
        "appearance": _appearance(dataset, info.training_data, info.crops.scale),
    }
    info.model_copy(update=update).save(Path(pointer.model))
    listed = ", ".join(f"{label} {threshold:g}" for label, threshold in itertools.islice(thresholds.items(), 10))
    note(f"confidence thresholds, chosen on {total} examples of {VALIDATION_SPLIT}: {listed}")
    if not errors:
        note(f"counts get no interval: that needs {intervals.MIN_PHOTOS} fully labelled photos in {VALIDATION_SPLIT}")


def choose_thresholds(
    answered: Iterable[tuple[Example, Reply]], labels: Iterable[str], rule: HitRule
) -> dict[str, float]:
    """A confidence threshold for each label, from tiled replies that kept every point."""
    by_label: defaultdict[str, list[tuple[Example, tuple[Point, ...]]]] = defaultdict(list)
    for example, reply in answered:
        by_label[example.query].append((example, reply.points))
    return {label: choose_threshold(by_label[label], rule) for label in labels}


def apply_threshold(reply: Reply, threshold: float) -> Reply:
    """A tiled reply without its less confident points. Its text is left as it was."""
    points = tuple(point for point in reply.points if point.confidence is None or point.confidence >= threshold)
    return replace(reply, points=points, answer=len(points)) if reply.status == "ok" else reply


def _count_errors(answered: Iterable[tuple[Example, Reply]], thresholds: Mapping[str, float]) -> dict[str, CountErrors]:
    pairs: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for example, reply in answered:
        if reply.status == "ok" and example.query in thresholds and example.labelled_share >= _LABELLED_SHARE:
            kept = within_region(example, apply_threshold(reply, thresholds[example.query]))
            pairs[example.query].append((len(kept.points), example.count))
    return fit_count_errors(pairs)


def _appearance(dataset: Dataset, trained: TrainingData, scale: float) -> Appearance | None:
    rows = _sample(dataset.examples("train", trained.rows), trained.images, appearance.MAX_PHOTOS)
    photos = group_by_image((None, row) for row in rows)
    return Appearance.fit([appearance.describe(photo.image, scale) for photo in photos if photo.image])


def _affordable_photos(dataset: Dataset, tiling: Tiling) -> int:
    sizes = Counter({row.image_id: row.size for row in dataset.examples(VALIDATION_SPLIT, images=False)}.values())
    tiles = sum(count * len(tiling.tiles(size)) for size, count in sizes.items())
    return round(max(min(photos, sizes.total() * budget / tiles) for photos, budget in _PHOTOS_WITHIN))


def _sample(examples: Iterable[Example], total: int, photos: int) -> Iterator[Example]:
    """The rows that have points, of at most this many photos, which are spread evenly over the `total`."""
    grouped = itertools.groupby(examples, lambda row: row.image_id)
    chosen = (rows for index, (_, rows) in enumerate(grouped) if index * photos % total < photos)
    return (row for rows in chosen for row in rows if row.objects is not None)
