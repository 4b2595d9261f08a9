"""Scene rendering: DejaVu Sans glyphs or user-supplied sprites."""

from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from pointing.example import SceneObject
from pointing.fonts import dejavu_sans
from pointing.images import decode_image

SHAPES = {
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
"""The shapes that the binding paper uses."""
GLYPHS = SHAPES | {"hexagon": "\u2b22", "diamond": "\u25c6", "cross": "\u271a"}
"""All named shapes."""
LETTERS = ("L", "T", "H", "E", "F", "\N{GREEK CAPITAL LETTER GAMMA}")

_FONT_PIXELS = 256


def draw_scene(objects: Iterable[SceneObject], background: Image.Image, sprites: Mapping[str, Path]) -> Image.Image:
    """Draw each object stretched to fill its box. Sprites keep their original colours."""
    image = background.copy()
    for item in objects:
        assert item.shape and item.box
        left, top, right, bottom = item.box
        corner, size = (round(left), round(top)), (max(1, round(right - left)), max(1, round(bottom - top)))
        if item.shape in sprites:
            picture = load_sprite(sprites[item.shape], *size)
            image.paste(picture, corner, picture)
        else:
            image.paste(item.color or "black", corner, glyph_mask(item.shape, *size))
    return image


def is_glyph(shape: str) -> bool:
    """Return whether `shape` is a named shape, or a single character that the font can draw."""
    if shape in GLYPHS:
        return True
    if len(shape) != 1:
        return False
    rendered = _render_character(shape)
    # A character that is missing from the font renders as the same empty box as the unassigned U+0378.
    return rendered.width > 0 and rendered != _render_character("\u0378")


@cache
def glyph_mask(shape: str, width: int, height: int | None = None) -> Image.Image:
    """Return the glyph's mask, centred on its bounding box and scaled to fill a square, or `width` by `height`."""
    square = _pad_to_square(_render_character(GLYPHS.get(shape, shape)))
    return square.resize((width, height or width), Image.Resampling.BOX)


@lru_cache(maxsize=4096)
def load_sprite(path: Path, width: int, height: int | None = None) -> Image.Image:
    """Load the non-transparent part of an image file, centred and scaled in the same way as a glyph."""
    return _load_full_size_sprite(path).resize((width, height or width), Image.Resampling.LANCZOS)


@cache
def _render_character(character: str) -> Image.Image:
    sheet = Image.new("L", (2 * _FONT_PIXELS, 2 * _FONT_PIXELS))
    ImageDraw.Draw(sheet).text((_FONT_PIXELS,) * 2, character, fill=255, font=dejavu_sans(_FONT_PIXELS), anchor="mm")
    return sheet.crop(sheet.getbbox() or (0, 0, 0, 0))


@lru_cache(maxsize=64)
def _load_full_size_sprite(path: Path) -> Image.Image:
    picture = decode_image(path, path).convert("RGBA")
    with Image.open(path) as stored:
        if stored.has_transparency_data:
            picture = ImageOps.exif_transpose(stored).convert("RGBA")
    if (box := picture.getbbox()) is None:
        raise ValueError(f"{path} is wholly transparent")
    return _pad_to_square(picture.crop(box))


def _pad_to_square(picture: Image.Image) -> Image.Image:
    side = max(picture.size)
    square = Image.new(picture.mode, (side, side))
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
    return square
