"""What the experiments share: a scope with one kind of stimuli, how many to draw, and how trials are summed up."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from analysis.countscope.context import Context, Depths, Positions
from analysis.countscope.metrics import causal_influence, probability
from analysis.countscope.scope import CountScope
from analysis.countscope.stimuli import KINDS, Stimuli
from data_gen.tasks.lists import Mixture, Place, mix
from pointing.example import Example

Record = dict[str, Any]
"""One line of an experiment's results."""

Carrier = Literal["item", "separator"]

COUNTS = range(1, KINDS + 1)
PLACES: tuple[Place, ...] = ("first", "last")


@dataclass(frozen=True)
class Trials:
    """`samples`, `pairs`, `additivity_layers`, `grids` and `carrier` are settings of `run_experiments`."""

    scope: CountScope
    stimuli: Stimuli
    samples: int
    pairs: int
    additivity_layers: Depths
    grids: Sequence[int]
    scenes: Sequence[Example]
    seed: int
    carrier: Carrier = "item"

    def held(self, context: Context, item: int) -> Positions:
        """Where an item's count is looked for: in its own tokens, or in the one before them."""
        return (context.items[item][0] - 1,) if self.carrier == "separator" else context.items[item]

    def rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])

    def kinds(self, mixture: Mixture, count: int, sample: int) -> list[int]:
        """The lists of one sample are beginnings of each other where the mixture allows."""
        if mixture == "monotypic":
            return [int(self.rng().permutation(KINDS)[sample % KINDS]) + KINDS * (sample // KINDS)] * count
        return mix(self.rng(sample), mixture, count, KINDS)

    def draw(
        self, mixture: Mixture = "monotypic", question: Place = "first", counts: Sequence[int] = COUNTS
    ) -> list[Context]:
        """`samples` contexts of each count."""
        drawn = itertools.product(range(self.samples), counts)
        return [self.stimuli.context(self.kinds(mixture, count, sample), question) for sample, count in drawn]

    def draw_pairs(self, question: Place, suits: Callable[[int, int], bool]) -> list[tuple[Context, Context]]:
        """`pairs` of a source and a target of one kind, of 2 to 9 items, whose two counts `suits` accepts."""
        every = [
            (sample, *counts)
            for sample in range(self.samples)
            for counts in itertools.product(COUNTS[1:], repeat=2)
            if suits(*counts)
        ]
        chosen = [every[at] for at in sorted(self.rng().permutation(len(every))[: self.pairs])]

        def context(count: int, sample: int) -> Context:
            return self.stimuli.context(self.kinds("monotypic", count, sample), question)

        return [(context(source, sample), context(target, sample)) for sample, source, target in chosen]

    def influence(self, targets: Sequence[Context], patched: np.ndarray, expected: ArrayLike) -> Record:
        """How well the `patched` answers of `targets` bear out a hypothesis."""
        rival = [target.count for target in targets]
        scores = causal_influence(self.scope.counts(targets), patched, expected, rival)
        return {
            "n": len(targets),
            "p_expected": float(probability(patched, expected).mean()),
            "p_target": float(probability(patched, rival).mean()),
            "ci": float(scores.mean()),
            "ci_sd": float(scores.std()),
        }


def accuracy(counts: np.ndarray, answers: ArrayLike) -> Record:
    """An answer is right if it is the likeliest of the counts."""
    return {
        "n": len(counts),
        "accuracy": float((counts.argmax(1) == np.asarray(answers)).mean()),
        "p_true": float(probability(counts, answers).mean()),
    }


def joined(groups: Sequence[Positions]) -> Positions:
    return tuple(sorted(set(itertools.chain(*groups))))
