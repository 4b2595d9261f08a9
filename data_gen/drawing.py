"""Scenes as pixels: glyphs of DejaVu Sans, which comes with matplotlib, on a plain or shaded canvas."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pointing.example import SceneObject

GLYPHS = {
    "airplane": "\u2708",
    "triangle": "\u25b2",
    "cloud": "\u2601",
    "X-shape": "\u2716",
    "umbrella": "\u2602",
    "pentagon": "\u2b1f",
    "heart": "\u2665",
    "star": "\u2605",
    "circle": "\u25cf",
    "square": "\u25a0",
    "spade": "\u2660",
    "scissors": "\u2702",
    "infinity": "\u221e",
    "check mark": "\u2714",
    "right-arrow": "\u27a1",
}

GRADIENT_DEPTH = 96
"""How far red falls from left to right, and green from top to bottom, out of 255."""

_FONT_PIXELS = 256


def draw_scene(objects: Iterable[SceneObject], canvas: int, size: int, gradient: bool) -> Image.Image:
    image = _background(canvas, gradient).copy()
    for item in objects:
        assert item.shape and item.color
        image.paste(item.color, (round(item.x - size / 2), round(item.y - size / 2)), glyph_mask(item.shape, size))
    return image


@cache
def glyph_mask(shape: str, size: int) -> Image.Image:
    """The shape's ink, scaled to fill a square of `size` pixels and centred on its own bounding box."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), _FONT_PIXELS)
    sheet = Image.new("L", (2 * _FONT_PIXELS, 2 * _FONT_PIXELS))
    ImageDraw.Draw(sheet).text((_FONT_PIXELS, _FONT_PIXELS), GLYPHS[shape], fill=255, font=font, anchor="mm")
    ink = sheet.crop(sheet.getbbox())
    side = max(ink.size)
    square = Image.new("L", (side, side))
    square.paste(ink, ((side - ink.width) // 2, (side - ink.height) // 2))
    return square.resize((size, size), Image.Resampling.BOX)


@cache
def _background(canvas: int, gradient: bool) -> Image.Image:
    pixels = np.full((canvas, canvas, 3), 255, dtype=np.uint8)
    if gradient:
        ramp = np.linspace(255, 255 - GRADIENT_DEPTH, canvas).round()
        pixels[..., 0], pixels[..., 1] = ramp[None, :], ramp[:, None]
    return Image.fromarray(pixels)
