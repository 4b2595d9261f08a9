"""The test that analyses apply to a score for each image."""

import numpy as np
from scipy import stats


def above_zero(scores: np.ndarray) -> dict[str, float]:
    """The standard `error` of the mean, and the `p_value` of a one-sided t-test that it is above 0."""
    error = float(stats.sem(scores)) if len(scores) > 1 else 0.0
    return {"error": error, "p_value": float(stats.t.sf(scores.mean() / error, len(scores) - 1)) if error else 1.0}
