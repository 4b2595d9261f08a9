"""Run-length masks, as COCO and CVAT store them: the lengths of alternating runs of background and object.

They are decoded here, as `pycocotools` reads past the end of a damaged string, and builds the whole image for each.
"""

from collections.abc import Sequence

import numpy as np

from pointing.images import MAX_STORED_PIXELS


def decode_runs(runs: Sequence[int], num_lines: int, line_length: int) -> tuple[np.ndarray, int, int] | None:
    """Return the mask cropped to its object, the index of its first line, and its offset within a line.

    A line is a row in CVAT and a column in COCO. The result is None if the runs are empty or do not fill the lines.
    """
    if min(runs, default=-1) < 0 or not 0 < sum(runs) == num_lines * line_length < 2**40 or line_length < 1:
        return None
    ends = np.cumsum(runs)
    starts, lengths = (ends - runs)[1::2], np.array(runs[1::2], np.int64)
    starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    if not starts.size:
        return None
    first_line, last_line = starts[0] // line_length, (starts[-1] + lengths[-1] - 1) // line_length
    if (last_line + 1 - first_line) * line_length > MAX_STORED_PIXELS:
        return None
    kept = np.diff(ends.clip(first_line * line_length, (last_line + 1) * line_length), prepend=first_line * line_length)
    mask = np.repeat(np.arange(len(runs)) % 2 == 1, kept).reshape(-1, line_length)
    used = np.flatnonzero(mask.any(0))
    return mask[:, used[0] : used[-1] + 1], int(first_line), int(used[0])


def decompress_runs(text: str) -> list[int]:
    """Read COCO's compressed string. A character holds five bits of a signed number, and whether more follow."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        value, shift = value | (bits & 0x1F) << shift, shift + 5
        if not bits & 0x20 or shift > 60:
            value -= (1 << shift) if bits & 0x10 else 0
            # From the fourth on, each number is the difference from the previous run of its kind.
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
