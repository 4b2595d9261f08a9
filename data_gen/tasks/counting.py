"""Count coloured shapes (binding paper, A.2.2)."""

from typing import Literal, Self

import numpy as np
from PIL import ImageColor
from pydantic import Field, model_validator

from data_gen.drawing import GLYPHS, draw_scene
from data_gen.placement import free_capacity, place_freely, place_on_grid
from data_gen.tasks.task import Split, Task, scene_rng
from pointing.example import Example, SceneObject
from pointing.images import encode_png

COLORS = (
    *("red", "magenta", "salmon", "green", "lime", "olive", "blue", "teal"),
    *("gold", "purple", "saddlebrown", "gray", "black", "cyan", "darkorange"),
)

Diversity = Literal["low", "medium", "medium-color", "medium-shape", "high"]

# Whether shapes, and whether colours, all differ within a scene. `medium` picks one of its two kinds for each scene.
_DIFFERING: dict[Diversity, list[tuple[bool, bool]]] = {
    "low": [(False, False)],
    "medium-color": [(False, True)],
    "medium-shape": [(True, False)],
    "medium": [(False, True), (True, False)],
    "high": [(True, True)],
}


class CountingSplit(Split):
    diversity: Diversity | None = None
    """None: the task's own diversity."""


class Counting(Task):
    name = "counting"

    canvas: int = Field(256, ge=8, le=4096)
    size: int = Field(28, ge=3)
    grid: int | None = Field(None, ge=1)
    """Cells along each side, with an object at the centre of a cell. None places objects freely."""
    gradient: bool = False
    diversity: Diversity = "medium"
    shapes: tuple[str, ...] = Field(tuple(GLYPHS), min_length=1)
    colors: tuple[str, ...] = Field(COLORS, min_length=1)
    splits: dict[str, CountingSplit] = Field(min_length=1)

    def sample(self, seed: int, split: str, index: int) -> Example:
        rng, settings = scene_rng(seed, split, index), self.splits[split]
        count = settings.count_at(index)
        kinds = _DIFFERING[settings.diversity or self.diversity]
        shapes_differ, colors_differ = kinds[rng.integers(len(kinds))]
        shapes = _choose(rng, self.shapes, count, shapes_differ)
        colors = _choose(rng, self.colors, count, colors_differ)
        if self.grid:
            centres = place_on_grid(rng, count, self.canvas, self.grid)
        else:
            centres = place_freely(rng, count, self.canvas, self.size)
        half = self.size / 2
        objects = tuple(
            SceneObject(x, y, "objects", (x - half, y - half, x + half, y + half), shape, color)
            for (x, y), shape, color in zip(centres, shapes, colors, strict=True)
        )
        image = encode_png(draw_scene(objects, self.canvas, self.size, self.gradient))
        name = f"{split}-{seed}-{index}"
        return Example(name, name, image, self.canvas, self.canvas, self.name, "objects", count, objects)

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        for shape in self.shapes:
            if shape not in GLYPHS:
                raise ValueError(f"unknown shape {shape!r}; choose from {', '.join(GLYPHS)}")
        inks = [ImageColor.getcolor(color, "RGB") for color in self.colors]
        if (255, 255, 255) in inks:
            raise ValueError("white objects would not show on the white canvas")
        if len(set(self.shapes)) < len(self.shapes) or len(set(inks)) < len(inks):
            raise ValueError("a shape or a color is listed twice")
        return self

    @model_validator(mode="after")
    def _check_scenes_are_possible(self) -> Self:
        if self.grid and self.size * self.grid > self.canvas:
            raise ValueError(
                f"objects of {self.size} px overflow the {self.canvas / self.grid:.3g} px cells of the grid"
            )
        capacity = self.grid**2 if self.grid else free_capacity(self.canvas, self.size)
        for name, split in self.splits.items():
            most, diversity = max(split.counts), split.diversity or self.diversity
            if most > capacity:
                raise ValueError(f"split {name} asks for {most} objects, but the canvas has room for {capacity}")
            for kind in _DIFFERING[diversity]:
                for differ, what, choices in zip(kind, ("shapes", "colors"), (self.shapes, self.colors), strict=True):
                    if differ and most > len(choices):
                        raise ValueError(
                            f"split {name} asks for {most} objects, but at {diversity} diversity their {what} all "
                            f"differ, and there are only {len(choices)}"
                        )
        return self


def _choose(rng: np.random.Generator, choices: tuple[str, ...], count: int, differ: bool) -> list[str]:
    order = rng.permutation(len(choices)).tolist()
    return [choices[index] for index in (order[:count] if differ else order[:1] * count)]
