"""Representational similarity analysis: are object embeddings compositional or conjunctive? (Figure 2a-c.)"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from analysis.binding.scenes import scenes_with_features
from analysis.taps import Tap
from analysis.transcripts import Transcript, forward_pass, iter_batches, object_token_weights
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer

Conjunction = tuple[str, str]
"""A (colour, shape) pair."""

SHARED_FEATURES = ("both", "color", "shape", "neither")
_MAX_BATCH_SIZE = 16


def rsa(pointer: Pointer, examples: Sequence[Example]) -> dict[str, Any]:
    """Compare the similarity of object embeddings with a compositional and a conjunctive model, in each layer.

    An object's embedding is the weighted mean of the image tokens under it, at the input of a decoder layer. Layer 0 is
    the output of the vision encoder. Conjunctions are compared across two halves of the images, so that the diagonal of
    the similarity matrix is measured instead of being 1 by definition.

    Args:
        pointer: The model.
        examples: Scenes whose objects have a shape and a colour.

    Returns:
        A dict whose `layers` list Pearson's r with the `compositional` and the `conjunctive` model, and the mean
        similarity by shared features (`sharing`). `similarity` is the matrix of layer 0, ordered as `conjunctions`.

    Example:
        >>> results = analysis.rsa(pointer, analysis.scenes_for("rsa", pointer))
        >>> results["layers"][0]["compositional"]
    """
    scenes = scenes_with_features(examples)
    half_of_image = {image: index % 2 for index, image in enumerate(dict.fromkeys(scene.image_id for scene in scenes))}
    # Both are keyed by a conjunction and a half of the images.
    counts: Counter[tuple[Conjunction, int]] = Counter()
    sums: dict[tuple[Conjunction, int], torch.Tensor] = {}
    transcripts = [Transcript.from_example(pointer, scene) for scene in scenes]
    for batch in iter_batches(transcripts, "embed objects", _MAX_BATCH_SIZE):
        with Tap(pointer) as tap:
            states = tap.record("residual", positions=[transcript.image_tokens.tolist() for transcript in batch])
            forward_pass(batch)
        for index, transcript in enumerate(batch):
            embeddings = (object_token_weights(transcript) @ states[index]).unbind(1)
            for obj, embedding in zip(transcript.example.objects or (), embeddings, strict=True):
                key = (str(obj.color), str(obj.shape)), half_of_image[transcript.example.image_id]
                counts[key] += 1
                sums[key] = sums.get(key, 0) + embedding
    conjunctions = sorted(conjunction for conjunction, half in sums if half == 0 and (conjunction, 1) in sums)
    if not all(pairs.any() for pairs in _shared_feature_masks(conjunctions).values()):
        raise UserError(
            f"only {len(conjunctions)} conjunctions are in both halves of the scenes, too few to compare: raise --limit"
        )
    mean_by_key = {key: (total / counts[key]).numpy() for key, total in sums.items()}
    means = np.array([[mean_by_key[conjunction, half] for conjunction in conjunctions] for half in (0, 1)])
    matrices = [cosine_similarity_matrix(*means[:, :, layer]) for layer in range(means.shape[2])]
    return {
        "objects": sum(counts[conjunction, half] for conjunction in conjunctions for half in (0, 1)),
        "conjunctions": [list(conjunction) for conjunction in conjunctions],
        "layers": [
            {"layer": layer} | compare_with_models(matrix, conjunctions) for layer, matrix in enumerate(matrices)
        ],
        "similarity": matrices[0].astype(float).round(3).tolist(),
    }


def cosine_similarity_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the symmetrised cosine similarities between two estimates of shape (conjunctions, width).

    Each estimate is centred first, because its mean only encodes that an object is present.
    """
    centred = [half - half.mean(0) for half in (first, second)]
    first, second = (half / np.linalg.norm(half, axis=1, keepdims=True).clip(min=1e-12) for half in centred)
    return (first @ second.T + second @ first.T) / 2


def ideal_models(conjunctions: Sequence[Conjunction]) -> dict[str, np.ndarray]:
    """Return the similarity matrix that each hypothesis predicts.

    The compositional model adds 0.5 for each shared feature. The conjunctive model is the identity matrix.
    """
    shared = _shared_feature_masks(conjunctions)
    return {
        "compositional": shared["both"] + (shared["color"] | shared["shape"]) / 2,
        "conjunctive": shared["both"].astype(float),
    }


def compare_with_models(matrix: np.ndarray, conjunctions: Sequence[Conjunction]) -> dict[str, Any]:
    """Return Pearson's r with each ideal model, and the mean similarity by shared features.

    The correlation is taken over the upper triangle, including the diagonal.
    """
    upper = np.triu_indices(len(conjunctions))
    fits = {
        name: float(np.corrcoef(matrix[upper], model[upper])[0, 1]) if matrix.std() else 0.0
        for name, model in ideal_models(conjunctions).items()
    }
    return fits | {
        "sharing": {name: float(matrix[pairs].mean()) for name, pairs in _shared_feature_masks(conjunctions).items()}
    }


def _shared_feature_masks(conjunctions: Sequence[Conjunction]) -> dict[str, np.ndarray]:
    """Return, for each of `SHARED_FEATURES`, a boolean matrix of the conjunction pairs that share exactly that."""
    features = np.array(conjunctions, dtype=str).reshape(-1, 2)
    same_color, same_shape = (features[:, None] == features).transpose(2, 0, 1)
    masks = (same_color & same_shape, same_color & ~same_shape, same_shape & ~same_color, ~same_color & ~same_shape)
    return dict(zip(SHARED_FEATURES, masks, strict=True))
