"""Two aids that stand in for a language prior when a model is trained from scratch.

Both teach the numbers up to 20, which a pretrained model already knows. Neither shows it an image with more
objects than the training split has. Every mode gets both, and no test prompt uses either.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pointing.traces import Canvas, Point, Trace

LONGEST_LIST = 20
MOST_ALREADY_COUNTED = 10
MOST_FILLERS = 14


@dataclass(frozen=True)
class CountingOn:
    """The prompt says that some objects are already counted, so numbering starts after them.

    The fillers move the answer away from the image, as the later points of a longer trace would be.
    """

    counted: int
    fillers: int

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "CountingOn":
        return cls(int(rng.integers(1, MOST_ALREADY_COUNTED + 1)), int(rng.integers(MOST_FILLERS + 1)))

    def prompt(self, prompt: str) -> str:
        return f"{prompt} Counted: {self.counted}" + " ." * self.fillers

    def trace(self, trace: Trace) -> Trace:
        return replace(trace, first=self.counted + 1, answer=self.counted + trace.answer)


def text_replay(rng: np.random.Generator, places: Sequence[Point], canvas: Canvas) -> tuple[str, Trace]:
    """A text-only question: a list of `places`, to be numbered and totalled."""
    count = int(rng.integers(1, LONGEST_LIST + 1))
    chosen = rng.choice(len(places), count, replace=count > len(places))
    points = sorted((places[index] for index in chosen), key=lambda point: (point.x, point.y))
    across, down = canvas.scale("percent")
    listed = ", ".join(f"({point.x * across:.1f}, {point.y * down:.1f})" for point in points)
    return listed, Trace(tuple(points), count)
