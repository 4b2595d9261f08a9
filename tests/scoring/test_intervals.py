"""Intervals for counts and totals, against hand-worked values and simulated counters."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from pointing import Reply, score
from pointing.regions import Region
from pointing.scoring.intervals import CountErrors, CountSum
from tests.samples import dotted


def test_the_quantile_is_the_conformal_one_and_the_reach_grows_with_the_count():
    # Each error is divided by sqrt(3 + 1). Of 19, the 18th smallest is the quantile.
    errors = CountErrors.fit([(3, 3 + error) for error in [0] * 16 + [-2, 4, 50]])
    assert errors.quantile == 2
    assert [errors.interval(count) for count in (0, 3, 99)] == [(0, 2), (0, 7), (79, 119)]


def test_eight_photos_give_no_interval_and_a_perfect_counter_has_no_width():
    assert CountErrors.fit([(5, 5)] * 8) is None
    perfect = CountErrors.fit([(5, 5)] * 9)
    assert (perfect.interval(7), perfect.total_interval(CountSum().plus(7).plus(3))) == ((7, 7), (10, 10))


def folders(rng, number, size, bias, shared):
    """(folders, photos, 2) predicted and true counts. A share of the errors' variance is common to a folder."""
    predicted = rng.integers(20, 200, (number, size))
    errors = bias + shared**0.5 * rng.normal(size=(number, 1)) + (1 - shared) ** 0.5 * rng.normal(size=(number, size))
    return np.stack([predicted, (predicted + errors * np.sqrt(predicted + 1)).round().astype(int)], axis=-1)


@pytest.mark.parametrize(("bias", "shared"), [(0, 0), (0.8, 0), (-0.5, 0.4)])
def test_intervals_cover_nine_photos_and_nine_folders_in_ten(bias, shared):
    rng, photos, totals = np.random.default_rng(0), [], []
    for _ in range(150):
        errors = CountErrors.fit(folders(rng, 10, 10, bias, shared).reshape(-1, 2).tolist())
        for folder in folders(rng, 4, 10, bias, shared):
            photos += [low <= true <= high for count, true in folder for low, high in [errors.interval(count)]]
            low, high = errors.total_interval(reduce(CountSum.plus, folder[:, 0].tolist(), CountSum()))
            totals.append(low <= folder[:, 1].sum() <= high)
    assert np.mean(photos) == pytest.approx(0.9, abs=0.025)
    assert np.mean(totals) == pytest.approx(0.9, abs=0.05)


def test_scores_give_the_signed_bias_the_coverage_and_the_share_to_review():
    examples = [dotted(name, count=5) for name in "abc"] + [replace(dotted("d", count=5), region=Region())]
    replies = [
        Reply("", "ok", 2, interval=(0, 4), review="darker"),
        Reply("", "ok", 4, interval=(3, 5), review=""),
        Reply("", "ok", 6, interval=(5, 8), review=""),
        # An interval is for a whole photo, so it says nothing about a region.
        Reply("", "ok", 5, interval=(4, 6), review=""),
    ]
    scores = score(replies, examples)
    expected = {"bias": -0.75, "coverage": 2 / 3, "interval_width": 3, "marked_for_review": 0.25}
    assert {key: scores[key] for key in expected} == expected
    assert Reply.from_json(replies[0].to_json()) == replies[0]
