"""Images with numbered points drawn on."""

import math
from collections.abc import Collection, Sequence

from PIL import Image, ImageDraw, ImageFont

from pointing.example import SceneObject
from pointing.fonts import dejavu_sans
from pointing.traces import Point

HIT, MISS, MISSED_OBJECT = "#0072B2", "#D55E00", "#CC00CC"

_RADIUS = 8
_CAPTION_HEIGHT = 24
_GAP = 8


def draw_points(
    image: Image.Image,
    points: Sequence[Point],
    *,
    side: int = 336,
    strays: Collection[int] = (),
    missed: Sequence[SceneObject] = (),
) -> Image.Image:
    """`image` scaled to a longer side of `side`. `strays` indexes points that hit nothing; `missed` get a ring."""
    picture = enlarged(image, side)
    scale, size, draw = side / max(image.size), picture.size, ImageDraw.Draw(picture)
    radius = _RADIUS * max(1, side / 640)
    font = ImageFont.load_default(round(1.4 * radius))
    for item in missed:
        draw.circle((item.x * scale, item.y * scale), 3.4 * radius, outline=MISSED_OBJECT, width=3)
    for index, point in enumerate(points):
        centre = min(point.x * scale, size[0]), min(point.y * scale, size[1])
        draw.circle(centre, radius, fill=MISS if index in strays else HIT, outline="white")
        draw.text(centre, str(index + 1), fill="white", font=font, anchor="mm")
    return picture


def enlarged(image: Image.Image, side: int) -> Image.Image:
    """`image` with a longer side of `side`. A tiny scene keeps its sharp pixels."""
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS)


def contact_sheet(tiles: Sequence[tuple[Image.Image, str]], columns: int = 4) -> Image.Image:
    """Pictures in a grid, each above its caption."""
    width = max(picture.width for picture, _ in tiles) + _GAP
    height = max(picture.height for picture, _ in tiles) + _CAPTION_HEIGHT + _GAP
    columns = min(columns, len(tiles))
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), "#EEEEEE")
    draw, font = ImageDraw.Draw(sheet), dejavu_sans(13)
    for index, (picture, caption) in enumerate(tiles):
        left, top = index % columns * width + _GAP, index // columns * height + _GAP
        sheet.paste(picture, (left, top))
        draw.text((left, top + picture.height + 4), caption[:45], fill="black", font=font)
    return sheet
