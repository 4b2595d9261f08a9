"""Intervals for counts and totals, against hand-worked values and simulated counters."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from pointing import Reply, score
from pointing.regions import Region
from pointing.scoring.intervals import CountSum, fit_count_errors
from tests.samples import dotted


def fit(pairs):
    return fit_count_errors({"cells": pairs}).get("cells")


def test_the_quantile_is_the_conformal_one_and_the_reach_grows_with_the_count():
    # Each error is divided by sqrt(3 + 1). Of 19, the 18th smallest is the quantile.
    errors = fit([(3, 3 + error) for error in [0] * 16 + [-2, 4, 50]])
    assert errors.occupied.quantile == 2
    assert [errors.interval(count) for count in (0, 3, 99)] == [(0, 2), (0, 7), (79, 119)]


def test_eight_photos_give_no_interval_and_a_perfect_counter_has_no_width():
    assert fit([(5, 5)] * 8) is None
    perfect = fit([(5, 5)] * 9)
    assert (perfect.interval(7), perfect.total_interval(CountSum().plus(7).plus(3))) == ((7, 7), (10, 10))


def test_right_zeros_do_not_narrow_the_other_intervals_and_a_rare_label_borrows_from_the_rest():
    zeros = [(0, 0)] * 200
    errors = fit_count_errors({"fish": zeros + [(3, 5)] * 9, "rays": [*zeros, (8, 8)]})
    assert [[it.interval(count) for count in (0, 8)] for it in errors.values()] == [[(0, 0), (5, 11)]] * 2
    low, high = errors["fish"].total_interval(reduce(CountSum.plus, [0] * 500 + [3], CountSum()))
    assert low == high == 5


def folders(rng, number, size, bias, shared):
    """(folders, photos, 2) predicted and true counts. A share of the errors' variance is common to a folder."""
    predicted = rng.integers(20, 200, (number, size))
    errors = bias + shared**0.5 * rng.normal(size=(number, 1)) + (1 - shared) ** 0.5 * rng.normal(size=(number, size))
    return np.stack([predicted, (predicted + errors * np.sqrt(predicted + 1)).round().astype(int)], axis=-1)


@pytest.mark.parametrize(
    ("bias", "shared", "held_out", "least", "most"),
    [
        (0.8, 0.3, (10, 10), 0.87, 0.95),
        (-0.5, 0.5, (6, 20), 0.84, 0.95),
        # Held-out photos that share no folder show no correlation. Some is assumed, which is cautious if there is none.
        (0, 0.4, (60, 1), 0.85, 0.95),
        (0, 0, (60, 1), 0.95, 1),
    ],
)
def test_intervals_cover_nine_photos_and_about_nine_folders_in_ten(bias, shared, held_out, least, most):
    rng, photos, totals = np.random.default_rng(0), [], []
    for _ in range(150):
        errors = fit(folders(rng, *held_out, bias, shared).reshape(-1, 2).tolist())
        for folder in folders(rng, 4, 15, bias, shared):
            photos += [low <= true <= high for count, true in folder for low, high in [errors.interval(count)]]
            low, high = errors.total_interval(reduce(CountSum.plus, folder[:, 0].tolist(), CountSum()))
            totals.append(low <= folder[:, 1].sum() <= high)
    assert np.mean(photos) == pytest.approx(0.9, abs=0.03)
    assert least <= np.mean(totals) <= most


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
