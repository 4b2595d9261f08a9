"""The one rule that turns an image of any depth and any number of bands into 8-bit RGB.

1. The bands are those that were chosen or, by default, the first three. One band is grey, and two are red and green.
2. A band that is tagged as alpha is laid over white if it looks like a mask, and is an ordinary band otherwise.
3. Values that are not 8-bit are stretched linearly, all bands alike, between a low and a high percentile.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from pointing.errors import UserError

Bands = tuple[int, ...]
"""One band number, or three, counted from 1."""
OnNote = Callable[[str], None]

CLIPPED_SHARE = 0.001
"""The share of the darkest and of the brightest pixels that a stretch clips, such as dead and hot ones."""
MIN_RANGE_IN_NOISE = 30
"""A stretch spans at least this many standard deviations of the noise, so an almost empty image stays dark."""
_MIN_CLIPPED_PIXELS = 16
_SAMPLE_PIXELS = _STRIP_PIXELS = 4_000_000


def parse_bands(value: str | int | Sequence[int] | None) -> Bands | None:
    """`4,1,2`, `3` or a sequence of numbers as `Bands`."""
    if value is None:
        return None
    words = re.split(r"[\s,;]+", str(value).strip()) if isinstance(value, str | int) else list(map(str, value))
    if len(words) not in (1, 3) or not all(word.isdecimal() and int(word) for word in words):
        raise UserError(f"--bands must be one band number or three, counted from 1, such as 4,1,2; not {value!r}")
    return tuple(map(int, words))


def array_to_rgb(
    pixels: np.ndarray, tagged_alpha: bool, bands: Bands | None = None, on_note: OnNote | None = None
) -> Image.Image:
    """Convert (height, width, bands) values. `tagged_alpha` says whether the file calls its last band alpha."""
    height, width, count = pixels.shape
    sample = pixels[:: math.ceil(height * width / _SAMPLE_PIXELS)]
    opaque = _opaque_value(sample[..., -1]) if tagged_alpha and count > 1 else None
    if bands and max(bands) > count:
        raise UserError(f"it has {count} bands, so there is no band {max(bands)}; choose others with --bands")
    available = count - (opaque is not None)
    chosen = [band - 1 for band in bands] if bands else list(range(min(available, 3)))
    if on_note and not bands and available not in (1, 3):
        doubt = ", the last of which is tagged as alpha but is no mask" if tagged_alpha and opaque is None else ""
        shown = "red and green" if available == 2 else "red, green and blue"
        used = ",".join(str(index + 1) for index in chosen)
        on_note(f"has {available} bands{doubt}; bands {used} are shown as {shown}, and --bands chooses others")
    visible = sample[..., -1] > 0 if opaque else np.ones(sample.shape[:2], bool)
    limits = None if pixels.dtype == np.uint8 else _stretch_limits(sample[..., chosen], visible)

    image, rows = Image.new("RGB", (width, height), "white"), math.ceil(_STRIP_PIXELS / width)
    for top in range(0, height, rows):
        strip = pixels[top : top + rows]
        values = _to_8_bits(strip[..., chosen], *limits) if limits else strip[..., chosen]
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)]) if len(chosen) == 2 else values
        mask = Image.fromarray(_to_8_bits(strip[..., -1], 0, opaque)) if opaque else None
        image.paste(Image.fromarray(values[..., 0] if len(chosen) == 1 else values), (0, top), mask)
    return image


def _opaque_value(band: np.ndarray) -> float | None:
    """The band's highest value, if it looks like a mask: most of what is not 0 has a full-scale value."""
    top, full_scale = band.max(), np.iinfo(band.dtype).max if band.dtype.kind in "ui" else 1
    is_mask = top in (255, full_scale) and 2 * np.count_nonzero(band == top) >= np.count_nonzero(band)
    return float(top) if is_mask else None


def _stretch_limits(sample: np.ndarray, visible: np.ndarray) -> tuple[float, float]:
    """The values that become black and white. Saturated pixels and the usual no-data values have no say."""
    is_integer = sample.dtype.kind in "ui"
    extremes = np.iinfo(sample.dtype) if is_integer else np.finfo(np.float32)
    no_data: list[Any] = [extremes.max, *([extremes.min, -9999] if extremes.min else [])]
    usable = visible[..., None] & np.isfinite(sample) & ~np.isin(sample, no_data)
    values = sample[usable].astype(np.float64)
    if not values.size:
        return 0, float(extremes.max) if is_integer else 1
    pixels = values.size // sample.shape[-1]
    share = max(CLIPPED_SHARE, min(_MIN_CLIPPED_PIXELS, pixels // 100) / max(pixels, 1)) if pixels >= 100 else 0
    low, high = np.quantile(values, [share, 1 - share]).tolist()
    pairs = usable[:, 1:] & usable[:, :-1]
    steps = np.abs(sample[:, 1:][pairs].astype(np.float64) - sample[:, :-1][pairs])
    # For Gaussian noise, the median difference between neighbours is about one standard deviation.
    high = min(max(high, low + MIN_RANGE_IN_NOISE * (np.median(steps) if steps.size else 0)), values.max())
    if high == low:
        low, high = values.min(), sample[np.isfinite(sample)].max()
    return (float(low), float(high)) if high > low else (0, float(high) if high > 0 else 1)


def _to_8_bits(values: np.ndarray, low: float, high: float) -> np.ndarray:
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return values
    scaled = (np.nan_to_num(values.astype(np.float64), nan=low).clip(low, high) - low) * (255 / (high - low))
    return scaled.round().astype(np.uint8)
