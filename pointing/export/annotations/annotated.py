"""What every writer of annotations is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from pointing.example import Size

IMAGE_FOLDER = "images"


@dataclass(frozen=True)
class Annotation:
    """A point in pixels. A format that has only boxes gets a square of `side` around it."""

    label: str
    x: float
    y: float
    side: float
    confidence: float


@dataclass(frozen=True)
class AnnotatedImage:
    name: str
    """The name of its file in `IMAGE_FOLDER`. No two images have the same stem."""
    size: Size
    annotations: Sequence[Annotation]
