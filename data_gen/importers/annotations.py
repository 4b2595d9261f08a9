"""What an importer reads: labelled images, before they become rows."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pointing.example import Box, SceneObject, Size


@dataclass(frozen=True)
class LabelledImage:
    """Every object in one image. `source` is the annotation file, for messages."""

    id: str
    path: Path
    source: Path
    objects: tuple[SceneObject, ...]
    split: str = "train"
    declared_size: Size | None = None


@dataclass(frozen=True)
class Importer:
    recognises: Callable[[Path], bool]
    read: Callable[[Path, Path | None], list[LabelledImage]]
    """From the annotations' path, and the folder of images if the user named one."""


def boxed(label: str, box: Box) -> SceneObject:
    """An object at the centre of a box, whichever way round its corners were drawn."""
    (left, right), (top, bottom) = sorted(box[0::2]), sorted(box[1::2])
    return SceneObject((left + right) / 2, (top + bottom) / 2, label, (left, top, right, bottom))
