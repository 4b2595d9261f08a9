"""What every writer of annotations is given."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pointing.example import Size

IMAGE_FOLDER = "images"


def without_controls(text: str, replacement: str = " ") -> str:
    """Replace control characters and the like, which XML cannot hold and which break a list of one name a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", replacement, text)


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
