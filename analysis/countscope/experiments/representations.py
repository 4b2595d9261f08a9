"""Experiments."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from sklearn.decomposition import PCA

from analysis.countscope.context import Context
from analysis.countscope.experiments.trials import COUNTS, PLACES, Record, Trials, accuracy
from analysis.countscope.metrics import probability
from analysis.countscope.stimuli import KINDS
from data_gen.tasks.lists import Mixture

_MIXTURES: tuple[Mixture, ...] = ("monotypic", "unique")
_DEPTHS = 10


def total(trials: Trials) -> Iterator[Record]:
    """The total, read from the last item. The baseline is the mean over every way to shuffle the sources."""
    for mixture, question, around in itertools.product(_MIXTURES, PLACES, (True, False)):
        contexts = trials.draw(mixture, question)
        counts = trials.scope.decode((it, trials.stimuli.around(it, -1) if around else it.items[-1]) for it in contexts)
        true = [context.count for context in contexts]
        shuffled = accuracy(counts.repeat(len(true), axis=0), true * len(true))
        names = {"mixture": mixture, "question": question, "moved": "with its neighbours" if around else "alone"}
        yield names | accuracy(counts, true) | {f"shuffled_{key}": shuffled[key] for key in ("accuracy", "p_true")}


def per_item(trials: Trials, part: str = "items") -> Iterator[Record]:
    """Figure 4."""
    for mixture in _MIXTURES:
        readings = [(it, own) for it in trials.draw(mixture, counts=[KINDS]) for own in getattr(it, part)]
        for position, counts in _by_position(trials, trials.scope.decode(readings)):
            yield {"mixture": mixture, "position": position, "counts": counts.tolist()}


def per_separator(trials: Trials) -> Iterator[Record]:
    """Figure 7."""
    return per_item(trials, "separators")


def emergence(trials: Trials) -> Iterator[Record]:
    """Figure 6: only the layers up to a depth are moved, and the placeholder context computes the rest."""
    layers = trials.scope.layers
    contexts = trials.draw(counts=[KINDS])
    readings = [(context, trials.held(context, item)) for context in contexts for item in range(KINDS)]
    for layer in np.unique(np.linspace(0, layers, _DEPTHS + 1).round()).tolist():
        for position, counts in _by_position(trials, trials.scope.decode(readings, layers=(0, layer / layers))):
            yield {"depth": layer / layers, "position": position, "p_position": counts[position]}


def types(trials: Trials) -> Iterator[Record]:
    """Figure 5: does the last item hold the count of all items, of its own kind, or of its own group?"""
    every = [sizes for sizes in itertools.product(COUNTS, repeat=3) if sum(sizes) <= KINDS]
    layouts = {
        "three kinds": (2, every),
        "back after one item": (0, [sizes for sizes in every if sizes[1] == 1]),
        "back after more": (0, [sizes for sizes in every if sizes[1] > 1]),
    }
    for layout, (last, choices) in layouts.items():
        rng = trials.rng()
        sizes = np.array(choices)[rng.integers(len(choices), size=trials.pairs)]
        lists = [rng.permutation(KINDS)[[0, 1, last]].repeat(own).tolist() for own in sizes]
        counts = trials.scope.decode((it, trials.held(it, -1)) for it in map(trials.stimuli.context, lists))
        rivals = {"p_all": sizes.sum(1), "p_kind": [it.count(it[-1]) for it in lists], "p_group": sizes[:, 2]}
        yield {"layout": layout, "n": len(lists)} | {key: probability(counts, it).mean() for key, it in rivals.items()}


def _by_position(trials: Trials, counts: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each position, and its mean reading over the samples."""
    return enumerate(counts.reshape(trials.samples, -1, counts.shape[1]).mean(0), 1)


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
