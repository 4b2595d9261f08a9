"""The font used in scenes and captions."""

from functools import cache
from pathlib import Path

from PIL import ImageFont


@cache
def dejavu_sans(pixels: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans at a size in pixels. It ships with matplotlib, so a scene is the same on every machine."""
    import matplotlib  # Slow to import.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), pixels)
