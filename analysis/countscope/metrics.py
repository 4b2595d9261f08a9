"""Metrics for the effect of an activation patch (Section 2.1 and Table 1).

The arguments `source`, `target` and `patched` are the probabilities in the paper's contexts C, C' and C*.
"""

import numpy as np
from numpy.typing import ArrayLike

_EPSILON = 1e-12
"""Replaces a probability of 0 in ratios and logarithms."""


def probability(counts: np.ndarray, answers: ArrayLike) -> np.ndarray:
    """Return each trial's probability of its answer, from `counts` of shape (trials, counts)."""
    return counts[np.arange(len(counts)), np.asarray(answers)]


def causal_influence(target: np.ndarray, patched: np.ndarray, expected: ArrayLike, rival: ArrayLike) -> np.ndarray:
    """Compute the causal influence (CI): the mean of the expected answer's gain and the rival's loss in probability.

    Args:
        target: The count probabilities in the unpatched target context, with shape (trials, counts).
        patched: The count probabilities in the patched context, with shape (trials, counts).
        expected: The answer that the hypothesis predicts for each trial.
        rival: The answer of the unpatched target for each trial.

    Returns:
        One score per trial, from -1 to 1.

    Example:
        >>> causal_influence(before, after, expected=[7], rival=[3])
    """
    gain = patched - target
    return (probability(gain, expected) - probability(gain, rival)) / 2


def indirect_effect(target: np.ndarray, patched: np.ndarray, expected: ArrayLike, rival: ArrayLike) -> np.ndarray:
    """Compute the indirect effect: the mean relative change in favour of the expected answer and against the rival.

    Args:
        target: The count probabilities in the unpatched target context, with shape (trials, counts).
        patched: The count probabilities in the patched context, with shape (trials, counts).
        expected: The answer that the hypothesis predicts for each trial.
        rival: The answer of the unpatched target for each trial.

    Returns:
        One score per trial, which is 0 if the patch has no effect.

    Example:
        >>> indirect_effect(before, after, expected=[7], rival=[3])
    """
    ratio = patched.clip(min=_EPSILON) / target.clip(min=_EPSILON)
    return (probability(ratio, expected) + 1 / probability(ratio, rival)) / 2 - 1


def logit_difference(patched: np.ndarray, expected: ArrayLike, rival: ArrayLike) -> np.ndarray:
    """Compute the log probability of the expected answer minus that of the rival answer.

    This equals the difference of logits for single-token answers, and is also defined for longer ones.

    Args:
        patched: The count probabilities in the patched context, with shape (trials, counts).
        expected: The answer that the hypothesis predicts for each trial.
        rival: The answer of the unpatched target for each trial.

    Returns:
        One difference per trial.

    Example:
        >>> logit_difference(after, expected=[7], rival=[3])
    """
    log_probabilities = np.log(patched.clip(min=_EPSILON))
    return probability(log_probabilities, expected) - probability(log_probabilities, rival)


def kl_divergence(patched: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Compute KL(patched || source) over the counts and one additional outcome for any other reply.

    Args:
        patched: The count probabilities in the patched context, with shape (trials, counts).
        source: The count probabilities in the source context, with shape (trials, counts).

    Returns:
        One divergence per trial, in nats.

    Example:
        >>> kl_divergence(after, scope.counts([source]))
    """
    p, q = _with_remainder(patched), _with_remainder(source)
    return (p * np.log(p / q)).sum(1)


def _with_remainder(counts: np.ndarray) -> np.ndarray:
    return np.column_stack([counts, 1 - counts.sum(1)]).clip(min=_EPSILON)
