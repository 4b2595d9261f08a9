"""What tasks of coloured shapes on a canvas share: how a scene looks, and how it is laid out and drawn."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from PIL import ImageColor
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from data_gen.drawing import GLYPHS, SHAPES, blank_canvas, draw_scene, is_glyph, sprite
from data_gen.placement import free_capacity, place_densely, place_freely, place_on_grid
from data_gen.tasks.task import Task, listed
from pointing.example import Answer, Example, SceneObject
from pointing.images import encode_png

COLORS = (
    *("red", "magenta", "salmon", "green", "lime", "olive", "blue", "teal"),
    *("gold", "purple", "saddlebrown", "gray", "black", "cyan", "darkorange"),
)


def _pair(separators: str) -> BeforeValidator:
    """Two numbers as a list or around a separator, or one that stands for both."""

    def read(value: Any) -> Any:
        parts = value if isinstance(value, list | tuple) else re.split(rf"\s*[{separators}]\s*", str(value).strip())
        return [*parts] * 2 if len(parts) == 1 else parts

    return BeforeValidator(read)


def _color(name: str) -> str:
    ImageColor.getcolor(name, "RGB")
    return name.lower()


Side = Annotated[int, Field(ge=8, le=4096)]
Extent = Annotated[int, Field(ge=3, le=4096)]
Share = Annotated[float, Field(ge=0, le=1)]
Color = Annotated[str, AfterValidator(_color)]
Shapes = Annotated[tuple[str, ...], BeforeValidator(listed)]
Colors = Annotated[tuple[Color, ...], BeforeValidator(listed), Field(min_length=1)]


class Kind(NamedTuple):
    """What an object is. A sprite has no colour."""

    label: str
    shape: str
    color: str | None


class SceneTask(Task):
    canvas: Annotated[tuple[Side, Side], _pair("xX\N{MULTIPLICATION SIGN}")] = (256, 256)
    """Width and height."""
    size: Annotated[tuple[Extent, Extent], _pair("\N{EN DASH}-")] = (28, 28)
    """The least and the greatest side of an object."""
    spacing: int = Field(0, ge=0, le=4096)
    """The least distance between the centres of freely placed objects. They never overlap in any case."""
    grid: int | None = Field(None, ge=1)
    """Cells along each side, with an object at the centre of a cell. None places objects freely."""
    dense: Share = 0
    """The share of scenes whose objects crowd into a small part of the canvas."""
    background: Color = "white"
    gradient: bool = False
    shapes: Shapes = tuple(SHAPES)
    colors: Colors = COLORS
    sprites: dict[str, Path] = Field(default_factory=dict)
    """Image files by name. They are the shapes, unless `shapes` lists some of them beside glyphs."""

    def arrange(
        self, rng: np.random.Generator, kinds: Sequence[Kind], dense: float | None = None
    ) -> tuple[SceneObject, ...]:
        """An object of each kind, each in a place of its own. `dense` overrides the task's own."""
        (least, greatest), share = self.size, self.dense if dense is None else dense
        crowded = share > 0 and rng.random() < share
        if self.grid:
            centres = place_on_grid(rng, len(kinds), self.canvas, self.grid, crowded)
        else:
            place = place_densely if crowded else place_freely
            centres = place(rng, len(kinds), self.canvas, greatest, self.spacing)
        halves = (rng.integers(least, greatest + 1, len(kinds)) / 2).tolist()
        return tuple(
            SceneObject(x, y, label, (x - half, y - half, x + half, y + half), shape, color)
            for (label, shape, color), (x, y), half in zip(kinds, centres, halves, strict=True)
        )

    def example(self, name: str, scene: Sequence[SceneObject], query: str, answer: Answer) -> Example:
        """A question about a drawing of `scene`. A count keeps only the objects whose label is the query."""
        image = draw_scene(scene, blank_canvas(self.canvas, self.background, self.gradient), self.sprites)
        objects = tuple(item for item in scene if isinstance(answer, bool) or item.label == query)
        return Example(name, name, encode_png(image), *self.canvas, self.name, query, answer, objects)

    def check_room(self, split: str, objects: int) -> None:
        capacity = self.grid**2 if self.grid else free_capacity(self.canvas, self.size[1], self.spacing)
        if objects > capacity:
            raise ValueError(f"split {split} asks for {objects} objects, but the canvas has room for {capacity}")

    @model_validator(mode="before")
    @classmethod
    def _sprites_are_the_shapes(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("sprites"), dict) and values["sprites"]:
            return {"shapes": list(values["sprites"])} | values
        return values

    @model_validator(mode="after")
    def _check_looks(self) -> Self:
        if not self.shapes:
            raise ValueError("there are no shapes")
        for shape in self.shapes:
            if shape not in self.sprites and not is_glyph(shape):
                raise ValueError(
                    f"unknown shape {shape!r}; use a name from `sprites`, one character of DejaVu Sans, or one of "
                    + ", ".join(GLYPHS)
                )
        for name, path in self.sprites.items():
            if name not in self.shapes:
                raise ValueError(f"the sprite {name} would never be drawn: add it to `shapes`")
            sprite(path, self.size[1])
        inks = [ImageColor.getcolor(color, "RGB") for color in self.colors]
        if ImageColor.getcolor(self.background, "RGB") in inks and set(self.shapes) - set(self.sprites):
            raise ValueError(f"{self.background} objects would not show on the {self.background} canvas")
        if len(set(self.shapes)) < len(self.shapes) or len(set(inks)) < len(inks):
            raise ValueError("a shape or a color is listed twice")
        if self.size[0] > self.size[1]:
            raise ValueError("size runs from the least to the greatest")
        if self.grid and self.size[1] > (cell := min(self.canvas) / self.grid):
            raise ValueError(f"objects of {self.size[1]} px overflow the {cell:.3g} px cells of the grid")
        return self
