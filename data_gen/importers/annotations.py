"""What an importer reads: labelled images, before they become rows."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from data_gen.importers.source import Source
from pointing.example import SceneObject, Size

UNLABELLED = ""
"""The label of an object that the source does not name."""


@dataclass(frozen=True)
class Missing:
    """An image that is not in `folder`. A `namesake` is there, but in a place that marks it as another image."""

    name: str
    folder: Path
    namesake: Path | None = None


@dataclass(frozen=True)
class LabelledImage:
    """Every object in one image. `source` is the annotation file, and the place in it, for messages."""

    id: str
    file: Path | bytes | Missing
    source: Path | str
    objects: tuple[SceneObject, ...]
    split: str | None = None
    declared_size: Size | None = None
    relative: bool = False
    """Whether coordinates are fractions of the width and height, and not yet pixels."""
    marked: frozenset[str] | None = None
    """The labels that were looked for in this image, so that having no objects means 0. None stands for all."""
    uncounted: frozenset[str] = frozenset()
    """Labels whose count is unknown, as in a crowd. They get no row."""
    unread: tuple[str, ...] = ()
    """Columns of text that were not read, and may hold the labels."""


@dataclass(frozen=True)
class Importer:
    recognises: Callable[[Source], bool]
    read: Callable[[Source], list[LabelledImage]]
