"""How the activations of successive items lie to each other (section 3, and Figures 2 and 10-13)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from sklearn.decomposition import PCA

from analysis.countscope.context import Context
from analysis.countscope.experiments.trials import COUNTS, Record, Trials
from analysis.countscope.stimuli import KINDS

_DEPTHS = (0.25, 0.5, 0.75, 1.0)


def geometry(trials: Trials) -> Iterator[Record]:
    """The first two principal components of each position's mean, and cosines between different kinds of item.

    `answers` are the activations at the number itself, after lists of each length.
    """
    scope, samples = trials.scope, range(max(2, min(trials.samples, KINDS)))
    lists = [
        [trials.stimuli.context(trials.kinds("monotypic", count, sample)) for count in COUNTS] for sample in samples
    ]
    parts = {"answers": [torch.cat([scope.states(_answered(it), [-1]) for it in own], dim=1) for own in lists]}
    for part in ("items", "separators"):
        if (groups := getattr(lists[0][-1], part)) and all(groups):
            parts[part] = [scope.states(own[-1], [it[-1] for it in getattr(own[-1], part)]) for own in lists]
    for part, states in parts.items():
        for depth in _DEPTHS:
            layer = round(depth * (len(states[0]) - 1))
            vectors = torch.stack([own[layer] for own in states]).double()
            plane = PCA(2, svd_solver="full").fit_transform(vectors.mean(0).numpy())
            yield {"part": part, "depth": depth, "pca": plane.tolist(), "cosine": cross_cosines(vectors).tolist()}


def _answered(context: Context) -> Context:
    return replace(context, ids=(*context.ids, *context.numerals.tokens(context.count)))


def cross_cosines(vectors: torch.Tensor) -> np.ndarray:
    """(positions, positions), from (kinds, positions, width): the mean over pairs of different kinds."""
    units = torch.nn.functional.normalize(vectors, dim=-1)
    return torch.einsum("aid,bjd->abij", units, units)[~torch.eye(len(units), dtype=torch.bool)].mean(0).numpy()
