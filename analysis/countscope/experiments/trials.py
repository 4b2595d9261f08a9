"""The settings, stimulus sampling and summary metrics that all experiments share."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from analysis.countscope.context import Context, DepthRange, Positions
from analysis.countscope.metrics import causal_influence, probability
from analysis.countscope.scope import CountScope
from analysis.countscope.stimuli import NUM_KINDS, Stimuli
from data_gen.tasks.lists import Mixture, Place, mix
from pointing.example import Example

Record = dict[str, Any]
"""One row of an experiment's results."""

Carrier = Literal["item", "separator"]

COUNTS = range(1, NUM_KINDS + 1)
QUESTION_PLACEMENTS: tuple[Place, ...] = ("first", "last")


@dataclass(frozen=True)
class Trials:
    """The inputs of an experiment: a scope, the stimuli of one modality, and the settings of `run_experiments`."""

    scope: CountScope
    stimuli: Stimuli
    samples: int
    pairs: int
    additivity_layers: DepthRange
    grids: Sequence[int]
    scenes: Sequence[Example]
    seed: int
    carrier: Carrier = "item"

    def carrier_tokens(self, context: Context, item: int) -> Positions:
        """Return the positions that should hold an item's count: its own tokens, or the separator before them."""
        return (context.items[item][0] - 1,) if self.carrier == "separator" else context.items[item]

    def rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])

    def item_kinds(self, mixture: Mixture, count: int, sample: int) -> list[int]:
        """Return the kind of each item. Where the mixture allows, a sample's lists are prefixes of each other."""
        if mixture == "monotypic":
            kind = int(self.rng().permutation(NUM_KINDS)[sample % NUM_KINDS]) + NUM_KINDS * (sample // NUM_KINDS)
            return [kind] * count
        return mix(self.rng(sample), mixture, count, NUM_KINDS)

    def sample_contexts(
        self, mixture: Mixture = "monotypic", question: Place = "first", counts: Sequence[int] = COUNTS
    ) -> list[Context]:
        """Build `samples` contexts for each count."""
        combinations = itertools.product(range(self.samples), counts)
        return [
            self.stimuli.context(self.item_kinds(mixture, count, sample), question) for sample, count in combinations
        ]

    def sample_pairs(self, question: Place, accept: Callable[[int, int], bool]) -> list[tuple[Context, Context]]:
        """Sample `pairs` (source, target) contexts of one kind, with 2 to 9 items and counts that satisfy `accept`."""
        candidates = [
            (sample, *counts)
            for sample in range(self.samples)
            for counts in itertools.product(COUNTS[1:], repeat=2)
            if accept(*counts)
        ]
        chosen = [candidates[index] for index in sorted(self.rng().permutation(len(candidates))[: self.pairs])]

        def context(count: int, sample: int) -> Context:
            return self.stimuli.context(self.item_kinds("monotypic", count, sample), question)

        return [(context(source, sample), context(target, sample)) for sample, source, target in chosen]

    def influence_metrics(self, targets: Sequence[Context], patched: np.ndarray, expected: ArrayLike) -> Record:
        """Measure how well the `patched` answers for `targets` agree with the `expected` answers of a hypothesis."""
        rival = [target.count for target in targets]
        scores = causal_influence(self.scope.counts(targets), patched, expected, rival)
        return {
            "n": len(targets),
            "p_expected": float(probability(patched, expected).mean()),
            "p_target": float(probability(patched, rival).mean()),
            "ci": float(scores.mean()),
            "ci_sd": float(scores.std()),
        }


def accuracy_metrics(counts: np.ndarray, answers: ArrayLike) -> Record:
    """Score count probabilities. A trial is correct if the true answer is the most likely count."""
    return {
        "n": len(counts),
        "accuracy": float((counts.argmax(1) == np.asarray(answers)).mean()),
        "p_true": float(probability(counts, answers).mean()),
    }


def merge_positions(groups: Sequence[Positions]) -> Positions:
    """Return the sorted union of several groups of token positions."""
    return tuple(sorted(set(itertools.chain(*groups))))
