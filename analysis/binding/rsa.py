"""Is an object's embedding made of its shape and its colour, or is each conjunction a code apart? (Figure 2a-c.)"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from analysis.binding.scenes import described_scenes
from analysis.taps import Tap
from analysis.transcripts import Transcript, batches, read, token_shares
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer

Conjunction = tuple[str, str]
"""A colour and a shape."""

SHARING = ("both", "color", "shape", "neither")
_MOST_AT_ONCE = 16


def rsa(pointer: Pointer, examples: Sequence[Example]) -> dict[str, Any]:
    """Representational similarity of the image tokens under objects, as they enter each decoder layer.

    Layer 0 is what the vision tower hands over. Conjunctions are compared across two halves of the images, so that
    the diagonal is measured, and not 1 by definition.
    """
    scenes = described_scenes(examples)
    halves = {image: index % 2 for index, image in enumerate(dict.fromkeys(row.image_id for row in scenes))}
    sums: dict[tuple[Conjunction, int], tuple[int, torch.Tensor]] = {}
    for batch in batches([Transcript.asking(pointer, row) for row in scenes], "embed objects", _MOST_AT_ONCE):
        with Tap(pointer) as tap:
            states = tap.record("residual", positions=[row.image_tokens.tolist() for row in batch])
            read(batch)
        for index, row in enumerate(batch):
            embeddings = (token_shares(row) @ states[index]).unbind(1)
            for item, embedding in zip(row.example.objects or (), embeddings, strict=True):
                key = (str(item.color), str(item.shape)), halves[row.example.image_id]
                seen, total = sums.get(key, (0, torch.zeros(())))
                sums[key] = seen + 1, total + embedding
    kinds = sorted(kind for kind, half in sums if half == 0 and (kind, 1) in sums)
    if not all(pairs.any() for pairs in _sharing(kinds).values()):
        raise UserError(
            f"only {len(kinds)} conjunctions are in both halves of the scenes, too few to compare: raise --limit"
        )
    means = np.array([[(sums[kind, half][1] / sums[kind, half][0]).numpy() for kind in kinds] for half in (0, 1)])
    matrices = [similarity(*means[:, :, layer]) for layer in range(means.shape[2])]
    return {
        "objects": sum(sums[kind, half][0] for kind in kinds for half in (0, 1)),
        "conjunctions": [list(kind) for kind in kinds],
        "layers": [{"layer": layer} | compare_with_models(matrix, kinds) for layer, matrix in enumerate(matrices)],
        "similarity": matrices[0].astype(float).round(3).tolist(),
    }


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Cosines between two estimates of (conjunctions, width), each less its mean, which says only "an object"."""
    centred = [half - half.mean(0) for half in (first, second)]
    first, second = (half / np.linalg.norm(half, axis=1, keepdims=True).clip(min=1e-12) for half in centred)
    return (first @ second.T + second @ first.T) / 2


def ideal_models(kinds: Sequence[Conjunction]) -> dict[str, np.ndarray]:
    """A compositional code is half alike for each shared feature. A conjunctive one is alike only to itself."""
    sharing = _sharing(kinds)
    return {
        "compositional": sharing["both"] + (sharing["color"] | sharing["shape"]) / 2,
        "conjunctive": sharing["both"].astype(float),
    }


def compare_with_models(matrix: np.ndarray, kinds: Sequence[Conjunction]) -> dict[str, Any]:
    """Pearson's r with each model over the upper triangle and the diagonal, and the mean by what is shared."""
    upper = np.triu_indices(len(kinds))
    fits = {
        name: float(np.corrcoef(matrix[upper], model[upper])[0, 1]) if matrix.std() else 0.0
        for name, model in ideal_models(kinds).items()
    }
    return fits | {"sharing": {name: float(matrix[pairs].mean()) for name, pairs in _sharing(kinds).items()}}


def _sharing(kinds: Sequence[Conjunction]) -> dict[str, np.ndarray]:
    features = np.array(kinds, dtype=str).reshape(-1, 2)
    color, shape = (features[:, None] == features).transpose(2, 0, 1)
    return dict(zip(SHARING, (color & shape, color & ~shape, shape & ~color, ~color & ~shape), strict=True))
