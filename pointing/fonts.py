"""The font used in scenes and captions, and others for a label that it cannot draw."""

from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

from pointing.console import warn


@cache
def dejavu_sans(pixels: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans at a size in pixels. It ships with matplotlib, so a scene is the same on every machine."""
    return ImageFont.truetype(_dejavu_file(), pixels)


def drawable(text: str, pixels: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """The text to draw for `text`, and a font that has all of its characters."""
    text, file = font_for(text)
    return text, dejavu_sans(pixels) if file is None else ImageFont.truetype(file, pixels)


@lru_cache(maxsize=1024)
def font_for(text: str) -> tuple[str, str | None]:
    """The text with an installed font that can draw it, or None if DejaVu Sans can.

    If no font can, the missing characters become their code points, which at least tell two labels apart.
    """
    needed = {ord(character) for character in text if character.isprintable()}
    if not (missing := needed - _characters(_dejavu_file())):
        return text, None
    if file := next((file for file in _installed_fonts() if needed <= _characters(file)), None):
        return text, file
    _warn_of_missing_font()
    return "".join(f"<{ord(one):04X}>" if ord(one) in missing else one for one in text), None


def _dejavu_file() -> str:
    import matplotlib  # Slow to import.

    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@cache
def _installed_fonts() -> list[str]:
    from matplotlib import font_manager  # Slow to import.

    # macOS's Last Resort font has a box for every character.
    files = [file for file in font_manager.findSystemFonts() if "lastresort" not in file.lower()]
    return sorted(files, key=lambda file: ("bold" in file.lower(), file))


@lru_cache(maxsize=8)
def _characters(file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font  # Slow to import.

    try:
        return frozenset(FT2Font(file).get_charmap())
    except (RuntimeError, OSError):
        return frozenset()


@cache
def _warn_of_missing_font() -> None:
    warn("no installed font can draw some labels, so their code points are shown; install a font such as Noto Sans CJK")
