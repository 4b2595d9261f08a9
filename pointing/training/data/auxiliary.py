"""Text replay and counting on: auxiliary signals that replace a language prior in a model trained from scratch.

For counting, both teach the higher numbers, which a pretrained model already knows. For a search, text replay
teaches that colour words and shape words combine freely. Neither shows an image that the training split lacks.
Every mode gets them, and no test prompt uses either.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pointing.config.run import PointOrder
from pointing.example import SceneObject
from pointing.traces import Canvas, Point, Trace
from pointing.traces.format import sort_points

LONGEST_SEARCH = 4


@dataclass(frozen=True)
class AuxiliarySignals:
    """The settings of the same names in `RunConfig`."""

    counting_on: float
    count_to: int | None
    fillers: float
    window: int
    image_token_dropout: float
    shift_patches: bool


@dataclass(frozen=True)
class CountingOn:
    """The prompt says that some objects are already counted, so numbering starts after them.

    The fillers move the answer away from the image, as the later points of a longer trace would be.
    """

    counted: int
    fillers: int

    @classmethod
    def draw(cls, rng: np.random.Generator, max_counted: int, fillers_per_count: float) -> "CountingOn":
        return cls(int(rng.integers(1, max_counted + 1)), int(rng.integers(round(fillers_per_count * max_counted) + 1)))

    def prompt(self, prompt: str) -> str:
        return f"{prompt} Counted: {self.counted}" + " ." * self.fillers

    def trace(self, trace: Trace) -> Trace:
        return replace(trace, first=self.counted + 1, answer=self.counted + trace.answer)


def text_count(
    rng: np.random.Generator, places: Sequence[Point], canvas: Canvas, length: int, order: PointOrder
) -> tuple[list[str], Trace]:
    """A text-only question: a list of `places`, to be numbered and totalled."""
    points = sort_points(_some_of(rng, places, length), order, rng)
    return [_listed(point, canvas) for point in points], Trace(tuple(points), len(points))


def text_search(
    rng: np.random.Generator,
    places: Sequence[Point],
    canvas: Canvas,
    length: int,
    target: SceneObject,
    kinds: Sequence[SceneObject],
) -> tuple[list[str], Trace]:
    """A text-only scene: a list of described `places`. Half hold `target`; the rest share one feature with it."""
    near = [kind for kind in kinds if (kind.shape == target.shape) != (kind.color == target.color)] or kinds
    points = _some_of(rng, places, length)
    chosen = [near[index] for index in rng.integers(len(near), size=len(points))]
    if rng.random() < 0.5:
        chosen[rng.integers(len(chosen))] = target
    points = [Point(point.x, point.y, kind.shape, kind.color) for point, kind in zip(points, chosen, strict=True)]
    listed = [f'{_listed(point, canvas)}, "shape": "{point.shape}", "color": "{point.color}"' for point in points]
    found = target in chosen
    return listed, Trace(tuple(points[: chosen.index(target) + 1] if found else points), found, target.label)


def _some_of(rng: np.random.Generator, places: Sequence[Point], count: int) -> list[Point]:
    chosen = rng.choice(len(places), count, replace=count > len(places))
    return sort_points([places[index] for index in chosen], "xy", rng)


def _listed(point: Point, canvas: Canvas) -> str:
    across, down = canvas.scale("percent")
    return f"({point.x * across:.1f}, {point.y * down:.1f})"
