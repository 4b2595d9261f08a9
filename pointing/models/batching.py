"""Sequences of unequal length as one tensor."""

from collections.abc import Sequence

import numpy as np
import torch


def pad_rows(rows: Sequence[np.ndarray], value: int, length: int | None = None) -> torch.Tensor:
    """Arrays of (..., tokens) as (..., rows, length), padded on the right."""
    length = length or max(row.shape[-1] for row in rows)
    padded = np.full((*rows[0].shape[:-1], len(rows), length), value, dtype=np.int64)
    for index, row in enumerate(rows):
        padded[..., index, : row.shape[-1]] = row
    return torch.from_numpy(padded)
