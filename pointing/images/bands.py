"""The one rule that turns an image of any depth and any number of bands into 8-bit RGB.

1. The bands are those that were chosen or, by default, the first three. One band is grey, and two are red and green.
2. A band that is tagged as alpha is laid over white if it looks like a mask, and is an ordinary band otherwise.
3. Values that are not 8-bit are stretched linearly, all bands alike, between a low and a high percentile.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pointing.errors import UserError

Bands = tuple[int, ...]
"""One band number, or three, counted from 1."""
OnNote = Callable[[str], None]

CLIPPED_SHARE = 0.001
"""The share of the darkest and of the brightest pixels that a stretch clips."""
MIN_RANGE_IN_NOISE = 30
"""A stretch spans at least this many standard deviations of the noise, if the image's values span as many."""
_HIGHEST_NO_DATA = -9999
"""Rasters mark missing data with their lowest value: -9999, -10000, or the lowest of their type."""
_BACKGROUND_RANGE_IN_NOISE = 10
"""A band whose percentiles are no further apart than this shows only background between them."""
_MIN_CLIPPED_VALUES = 16
_SAMPLE_VALUES = _STRIP_PIXELS = 4_000_000


@dataclass(frozen=True)
class Raster:
    """Values of the shape (height, width, bands), which need not all be in memory at once."""

    shape: tuple[int, ...]
    dtype: np.dtype
    strips: Callable[[], Iterator[tuple[int, np.ndarray]]]
    """Yields blocks of whole rows from the top down, each with the index of its first row."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Raster":
        rows = max(math.ceil(_STRIP_PIXELS / pixels.shape[1]), 3)
        tops = range(0, len(pixels), rows)
        return cls(pixels.shape, pixels.dtype, lambda: ((top, pixels[top : top + rows]) for top in tops))


def parse_bands(value: str | int | Sequence[int] | None) -> Bands | None:
    """`4,1,2`, `3` or a sequence of numbers as `Bands`."""
    if value is None:
        return None
    words = re.split(r"[\s,;]+", str(value).strip()) if isinstance(value, str | int) else list(map(str, value))
    if len(words) not in (1, 3) or not all(word.isdecimal() and int(word) for word in words):
        raise UserError(f"--bands must be one band number or three, counted from 1, such as 4,1,2; not {value!r}")
    return tuple(map(int, words))


def raster_to_rgb(
    raster: Raster, tagged_alpha: bool, bands: Bands | None = None, on_note: OnNote | None = None
) -> Image.Image:
    """Convert by the rule above. `tagged_alpha` says whether the file calls its last band alpha."""
    height, width, count = raster.shape
    is_deep = raster.dtype != np.uint8
    sample = _sample_diagonals(raster) if is_deep or tagged_alpha else np.empty(0)
    opaque = opaque_value(sample[1, ..., -1]) if tagged_alpha and count > 1 else None
    if bands and max(bands) > count:
        raise UserError(f"it has {count} bands, so there is no band {max(bands)}; choose others with --bands")
    available = count - (opaque is not None)
    chosen = [band - 1 for band in bands] if bands else list(range(min(available, 3)))
    if on_note and not bands and available not in (1, 3):
        doubt = ", the last of which is tagged as alpha but is no mask" if tagged_alpha and opaque is None else ""
        shown = "red and green" if available == 2 else "red, green and blue"
        used = ",".join(str(index + 1) for index in chosen)
        on_note(f"has {available} bands{doubt}; bands {used} are shown as {shown}, and --bands chooses others")
    limits = _stretch_limits(sample, chosen, bool(opaque)) if is_deep else None

    image = Image.new("RGB", (width, height), "white")
    for top, strip in raster.strips():
        values = _to_8_bits(strip[..., chosen], *limits) if limits else strip[..., chosen]
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)]) if len(chosen) == 2 else values
        mask = Image.fromarray(_to_8_bits(strip[..., -1], 0, opaque)) if opaque else None
        image.paste(Image.fromarray(values[..., 0] if len(chosen) == 1 else values), (0, top), mask)
    return image


def opaque_value(band: np.ndarray) -> float | None:
    """The band's highest value, if it looks like a mask: most of what is not 0 has a full-scale value."""
    top, full_scale = band.max(), np.iinfo(band.dtype).max if band.dtype.kind in "ui" else 1
    is_mask = top in (255, full_scale) and 2 * np.count_nonzero(band == top) >= np.count_nonzero(band)
    return float(top) if is_mask else None


def _stretch_limits(sample: np.ndarray, chosen: list[int], has_mask: bool) -> tuple[float, float]:
    """The values that become black and white."""
    before, centre, after = (_visible_values(part, chosen, has_mask) for part in sample)
    # The median of three along a diagonal removes hot and dead pixels, and whole rows and columns of them.
    values = np.maximum(np.minimum(before, after), np.minimum(np.maximum(before, after), centre))
    if np.isnan(values).all():
        return 0, 1
    saturated = np.iinfo(sample.dtype).max if sample.dtype.kind in "ui" else np.inf
    steps = np.abs(centre - before)[(centre < saturated) & (before < saturated)]
    # For Gaussian noise, the median difference between neighbours is about one standard deviation.
    noise = float(np.median(steps)) if steps.size else 0
    is_content = (values < saturated) & ~_is_padding(values)
    low, high = _content_range(values, is_content if is_content.any() else ~np.isnan(values), noise)
    high = min(max(high, low + MIN_RANGE_IN_NOISE * noise), np.nanmax(values))
    low = max(min(low, high - MIN_RANGE_IN_NOISE * noise), np.nanmin(values))
    if low == high:
        low, high = np.nanmin(centre), np.nanmax(centre)
    return (float(low), float(high)) if high > low else (0, float(high) if high > 0 else 1)


def _content_range(values: np.ndarray, is_content: np.ndarray, noise: float) -> tuple[float, float]:
    """The low and high percentiles of (pixels, bands) values, widened to objects that are too sparse to reach them."""
    content = values[is_content]
    low, high = _percentiles(content)
    bands = [band[used] for band, used in zip(values.T, is_content.T, strict=True) if used.any()]
    margin = _BACKGROUND_RANGE_IN_NOISE * noise
    if any(np.ptp(_percentiles(band)) > margin for band in bands):
        return low, high
    darker, brighter = content[content < low - margin], content[content > high + margin]
    return (
        float(np.quantile(darker, 0.25)) if darker.size else low,
        float(np.quantile(brighter, 0.75)) if brighter.size else high,
    )


def _sample_diagonals(raster: Raster) -> np.ndarray:
    """(3, rows, columns, bands): evenly spaced rows, between their neighbours above left and below right."""
    height, width, _ = raster.shape
    step = math.ceil(math.prod(raster.shape) / _SAMPLE_VALUES)
    # In a tiny image every pixel counts, so each is its own neighbour.
    shifts = (0, 1, 2) if min(height, width) >= 10 else (0, 0, 0)
    parts = []
    for top, strip in raster.strips():
        rows = np.arange(-top % step, len(strip) - shifts[-1], step)
        parts.append(np.stack([strip[rows + shift, shift : width - shifts[-1] + shift] for shift in shifts]))
    return np.concatenate(parts, axis=1)


def _visible_values(pixels: np.ndarray, chosen: list[int], has_mask: bool) -> np.ndarray:
    """The chosen bands as (pixels, bands) floats, with NaN for what is transparent or marked as missing."""
    values = pixels[..., chosen].astype(np.float64)
    if has_mask:
        values[pixels[..., -1] == 0] = np.nan
    values[np.abs(values) >= np.finfo(np.float32).max] = np.nan
    if (lowest := np.nanmin(values, initial=0)) <= _HIGHEST_NO_DATA:
        values[values == lowest] = np.nan
    return values.reshape(-1, len(chosen))


def _is_padding(values: np.ndarray) -> np.ndarray:
    """The zeros that stitching or alignment leaves around an image whose own values are far above 0."""
    is_zero, others = values == 0, values[np.abs(values) > 0]
    if 0 < np.count_nonzero(is_zero) < others.size:
        low, high = _percentiles(others)
        return is_zero & (low > high - low)
    return np.zeros_like(is_zero)


def _percentiles(values: np.ndarray) -> list[float]:
    share = max(CLIPPED_SHARE, min(_MIN_CLIPPED_VALUES, values.size // 100) / values.size) if values.size >= 100 else 0
    return np.quantile(values, [share, 1 - share]).tolist()


def _to_8_bits(values: np.ndarray, low: float, high: float) -> np.ndarray:
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return values
    scaled = (np.nan_to_num(values.astype(np.float64), nan=low).clip(low, high) - low) * (255 / (high - low))
    return scaled.round().astype(np.uint8)
