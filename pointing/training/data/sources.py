"""An indexable source of training examples, which is stored in a SQLite file.

Parquet can only be read a row group at a time, so a dataset's rows are copied once into a store, which gives random
access in memory that does not grow with the images. Nothing random is stored.
"""

import itertools
import json
import math
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageChops

from pointing.example import Example, SceneObject
from pointing.images import decode_image, verified_size
from pointing.masks import Mask
from pointing.regions import Region
from pointing.training.data.windows import WINDOW_CROPS, cut_windows
from pointing.transforms import CropSettings, hide_unlabelled

NO_IMAGE = -1
"""The image key of an example that has no image."""


@dataclass(frozen=True, slots=True)
class SourceExample:
    """An example whose pixels are decoded only if they are needed."""

    example: Example
    load_image: Callable[[], Image.Image] | None
    """None for a text-only example. The image may be a smaller copy: positions always refer to `example.size`."""
    other_objects: tuple[SceneObject, ...] = ()
    """The objects that other rows ask about in the same image, each labelled with that row's query."""

    def shifted(self, across: float, down: float) -> "SourceExample":
        """The image moved by these shares of its sides. What leaves it on one side comes back on the other."""
        (width, height), load_image = self.example.size, self.load_image
        assert load_image

        def moved(objects: Iterable[SceneObject]) -> tuple[SceneObject, ...]:
            return tuple(
                replace(
                    item, x=(item.x + across * width) % width, y=(item.y + down * height) % height, box=None, mask=None
                )
                for item in objects
            )

        def load_shifted() -> Image.Image:
            image = load_image()
            return ImageChops.offset(image, round(across * image.width), round(down * image.height))

        example = replace(
            self.example, image=None, mask=None, objects=self.example.objects and moved(self.example.objects)
        )
        return SourceExample(example, load_shifted, moved(self.other_objects))


class Source(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> SourceExample: ...

    def object_counts(self) -> np.ndarray:
        """The number of objects in each example."""

    def image_keys(self) -> np.ndarray:
        """For each example, a number that is shared by examples with the same image, or `NO_IMAGE`."""

    def dataset_indices(self) -> np.ndarray:
        """For each example, which dataset of a mixture it came from."""

    def close(self) -> None: ...


_CACHED_PIXELS = 100_000_000

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE images (image INTEGER PRIMARY KEY, file BLOB);
CREATE TABLE examples (position INTEGER PRIMARY KEY, image INTEGER, objects INTEGER, dataset INTEGER, fields TEXT);
CREATE INDEX examples_by_image ON examples (image);
"""
_example_fields = attrgetter("id", "image_id", "width", "height", "task", "query", "answer", "text")
_object_fields = attrgetter("x", "y", "label", "box", "shape", "color")


def write_store(
    path: Path, examples: Iterable[Example], crops: CropSettings | None = None, mixture: Sequence[str] = ()
) -> None:
    """Store every example, and each image once.

    With `crops`, photos are shrunk to each training scale and cut into windows, each of which is an example.
    Whatever lies outside an example's region is painted over, so that no later step needs to know of regions.
    `mixture` has the names that the ids of a mixture of datasets start with.
    """
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_TABLES)
        positions, keys = itertools.count(), itertools.count()
        for file, group in itertools.groupby(examples, attrgetter("image")):
            for image, part in _parts(file, group, crops):
                key = NO_IMAGE if image is None else next(keys)
                if image is not None:
                    part = list(part)
                    # A damaged image must be found now, and not at the step that draws it.
                    verified_size(image, f"training image {part[0].image_id}")
                    database.execute("INSERT INTO images VALUES (?, ?)", (key, image))
                for example in part:
                    objects, name = len(example.objects or ()) or example.count, example.id.partition("/")[0]
                    dataset = mixture.index(name) if name in mixture else 0
                    values = next(positions), key, objects, dataset, _to_json(example)
                    database.execute("INSERT INTO examples VALUES (?, ?, ?, ?, ?)", values)


class Store:
    """A SQLite file with a table `images`, which each process opens for itself."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._connections: dict[int, sqlite3.Connection] = {}

    def close(self) -> None:
        if connection := self._connections.pop(os.getpid(), None):
            connection.close()

    def _read_image(self, key: int, name: str) -> Image.Image:
        [(file,)] = self._connection().execute("SELECT file FROM images WHERE image = ?", (key,))
        return decode_image(file, f"training image {name}")

    def _connection(self) -> sqlite3.Connection:
        # A connection must not cross a fork. `immutable` needs no file locks, which cluster file systems may lack.
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True)
        return self._connections[os.getpid()]


class StoredSource(Store):
    """The examples in a store. It can be pickled for a data-loading worker.

    With `crops`, windows that hold objects are repeated until they are at least half of the source, so that sparse
    photos do not train on background alone. A label's windows share its repeats in proportion to their objects, as
    only crops with several objects teach a trace to go on. `with_other_objects` also reads each image's other labels.
    """

    def __init__(self, path: Path, crops: CropSettings | None = None, with_other_objects: bool = False) -> None:
        super().__init__(path)
        self._crops, self._with_other_objects = crops, with_other_objects
        cached = _CACHED_PIXELS // (WINDOW_CROPS * crops.crop_size) ** 2 if crops else 0
        self._image = lru_cache(cached)(self._read_image)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredSource, (self._path, self._crops, self._with_other_objects)

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> SourceExample:
        position, key = self._index[index, :2].tolist()
        [example] = self._examples("position = ?", position)
        if key == NO_IMAGE:
            return SourceExample(example, None)
        others = self._examples("image = ? AND position != ?", key, position) if self._with_other_objects else ()
        objects = tuple(
            replace(item, label=row.query) for row in others if row.query != example.query for item in row.objects or ()
        )
        return SourceExample(example, partial(self._image, key, example.image_id), objects)

    def object_counts(self) -> np.ndarray:
        return self._index[:, 2]

    def image_keys(self) -> np.ndarray:
        return self._index[:, 1]

    def dataset_indices(self) -> np.ndarray:
        return self._index[:, 3]

    @cached_property
    def _index(self) -> np.ndarray:
        """(examples, 4): each one's position in the store, image key, number of objects and dataset."""
        rows = self._connection().execute("SELECT position, image, objects, dataset FROM examples ORDER BY position")
        index: np.ndarray = np.fromiter(rows, np.dtype((np.int32, 4)))
        occupied = index[index[:, 2] > 0]
        if not self._crops or not len(occupied) or (rounds := math.ceil(len(index) / len(occupied)) - 2) <= 0:
            return index
        _, labels = np.unique([it.query for it in self._examples("objects > ?", 0)], return_inverse=True)
        shares = occupied[:, 2] / (np.bincount(labels, occupied[:, 2]) / np.bincount(labels))[labels]
        repeats = np.diff((rounds * shares.cumsum()).round().astype(int), prepend=0)
        return np.concatenate([index, occupied.repeat(repeats, axis=0)])

    def _examples(self, condition: str, *values: int) -> Iterator[Example]:
        rows = self._connection().execute(f"SELECT fields FROM examples WHERE {condition} ORDER BY position", values)
        return (_from_json(fields) for (fields,) in rows)


def _parts(
    file: bytes | None, rows: Iterable[Example], crops: CropSettings | None
) -> Iterable[tuple[bytes | None, Iterable[Example]]]:
    if file is None:
        yield file, rows
        return
    by_region: dict[Region | None, list[Example]] = {}
    for row in rows:
        by_region.setdefault(row.region, []).append(replace(row, image=file))
    for group in by_region.values():
        yield from cut_windows(file, group, crops) if crops else [(hide_unlabelled(group[0]).image, group)]


def _to_json(example: Example) -> str:
    """A list of the fields that every example has, and then a mapping of those that only some have."""
    objects = None if example.objects is None else list(map(_object_fields, example.objects))
    extras: dict[str, Any] = {"question": example.question, "metadata": dict(example.metadata)}
    if not example.question_type.matches_points:
        # Only a reward reads masks, and only where they are the score.
        extras["masks"] = [mask and (mask.left, mask.top, mask.png.hex()) for mask in example.masks]
    return json.dumps([objects, *_example_fields(example), *([extras] if any(extras.values()) else [])])


def _from_json(fields: str) -> Example:
    objects, name, image_id, width, height, task, query, answer, text, *more = json.loads(fields)
    extras = more[0] if more else {}
    masks = (stored and Mask(stored[0], stored[1], bytes.fromhex(stored[2])) for stored in extras.pop("masks", ()))
    mask = next(masks, None)
    if objects is not None:
        objects = tuple(
            SceneObject(x, y, label, box and tuple(box), shape, color, next(masks, None))
            for x, y, label, box, shape, color in objects
        )
    return Example(name, image_id, None, width, height, task, query, answer, objects, text, mask=mask, **extras)
