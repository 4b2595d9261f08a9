"""How much a patch did (2.1 and Table 1).

`source`, `target` and `patched` are (trials, counts): probabilities in the contexts C, C' and C*. `expected` is the
answer that a hypothesis predicts for each trial, and `rival` the answer of the unpatched target.
"""

import numpy as np
from numpy.typing import ArrayLike

_LEAST = 1e-12
"""Stands in for a probability of 0 in ratios and logarithms."""


def probability(counts: np.ndarray, answers: ArrayLike) -> np.ndarray:
    return counts[np.arange(len(counts)), np.asarray(answers)]


def causal_influence(target: np.ndarray, patched: np.ndarray, expected: ArrayLike, rival: ArrayLike) -> np.ndarray:
    """The CI score, from -1 to 1: half of what the expected answer gains and the rival one loses."""
    gain = patched - target
    return (probability(gain, expected) - probability(gain, rival)) / 2


def indirect_effect(target: np.ndarray, patched: np.ndarray, expected: ArrayLike, rival: ArrayLike) -> np.ndarray:
    ratio = patched.clip(min=_LEAST) / target.clip(min=_LEAST)
    return (probability(ratio, expected) + 1 / probability(ratio, rival)) / 2 - 1


def logit_difference(patched: np.ndarray, expected: ArrayLike, rival: ArrayLike) -> np.ndarray:
    """As a difference of log probabilities, which is the same for single tokens and also serves for several."""
    logs = np.log(patched.clip(min=_LEAST))
    return probability(logs, expected) - probability(logs, rival)


def kl_divergence(patched: np.ndarray, source: np.ndarray) -> np.ndarray:
    """In nats, over the counts and one more outcome for anything else."""
    after, before = (np.column_stack([it, 1 - it.sum(1)]).clip(min=_LEAST) for it in (patched, source))
    return (after * np.log(after / before)).sum(1)
