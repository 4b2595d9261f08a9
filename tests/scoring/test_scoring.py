import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from pointing import Example, SceneObject
from pointing.replies import Reply, read_reply
from pointing.scoring import score_split
from pointing.scoring.matching import match_points
from pointing.scoring.metrics import wilson_interval
from pointing.traces import Canvas, Point, trace_format

SIZE = (100, 100)


def thing(x, y, shape=None, color=None):
    return SceneObject(x, y, box=(x - 10, y - 10, x + 10, y + 10), shape=shape, color=color)


def scene(*objects):
    return Example("a", "a", None, *SIZE, "counting", "objects", len(objects), objects)


def score(name, *rows):
    form = trace_format(name)
    return score_split([(row, read_reply(text, text.endswith("…"), form, Canvas(SIZE))) for row, text in rows], form)


def test_a_hand_worked_split():
    two, three = scene(thing(20, 20), thing(80, 80)), scene(thing(20, 20), thing(50, 50), thing(80, 80))
    scores = score(
        "numbered",
        (two, "1:(21.0, 19.0), 2:(80.0, 80.0). [2]"),
        (two, "1:(20.0, 20.0), 2:(22.0, 22.0). [3]"),
        (three, "I see three"),
        (three, "1:(20.0, 20.0), 2:(50.0, 50.0), 3:(80.0, 80.0). [3]…"),
    )
    expected = {"n": 4, "accuracy": 1 / 4, "mean_absolute_error": (0 + 1 + 3 + 3) / 4, "point_count_accuracy": 2 / 4}
    expected |= {"precision": 3 / 4, "recall": 3 / 10, "f1": 6 / 14, "malformed": 1 / 4, "truncated": 1 / 4}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert {count: (part["n"], part["accuracy"]) for count, part in scores["by_count"].items()} == {
        "2": (2, 0.5),
        "3": (2, 0),
    }
    assert scores["shape_accuracy"] is None


def test_binding_errors_borrow_a_feature_from_another_object():
    row = scene(thing(20, 20, "star", "red"), thing(50, 50, "heart", "blue"), thing(80, 80, "spade", "teal"))
    said = [(20, "star", "blue"), (50, "heart", "gold"), (80, "spade", "teal")]
    text = ", ".join(f'x1="{at}", y1="{at}", "shape": "{shape}", "color": "{color}"' for at, shape, color in said)
    scores = score("described", (row, text + ". [3]"))
    assert (scores["shape_accuracy"], scores["color_accuracy"], scores["binding_errors"]) == (1, 1 / 3, 1 / 3)


def test_direct_answers_and_counts_without_positions_have_no_point_scores():
    assert score("direct", (scene(thing(20, 20)), "[1]"))["f1"] is None
    counted = Example("a", "a", None, *SIZE, "counting", "cats", 1, None)
    scores = score("numbered", (counted, "1:(5.0, 5.0). [1]"))
    assert (scores["accuracy"], scores["point_count_accuracy"], scores["f1"]) == (1, 1, None)


def test_neither_true_nor_silence_is_a_count():
    assert not Reply("[True]", "ok", True).is_correct(1)
    scores = score("numbered", (scene(), "nothing"))
    assert (scores["accuracy"], scores["point_count_accuracy"]) == (0, 0)


@pytest.mark.parametrize(("right", "rows"), [(0, 1), (0, 200), (7, 19), (200, 200)])
def test_the_interval_is_wilsons(right, rows):
    assert wilson_interval(right, rows) == pytest.approx(
        list(binomtest(right, rows).proportion_ci(method="wilson")), abs=1e-6
    )


places = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=5)


@given(places, places)
def test_matching_finds_as_many_hits_as_any_pairing(said, true):
    def hit(point, item):
        return max(abs(point[0] - item[0]), abs(point[1] - item[1])) <= 10

    pairs = match_points([Point(*place) for place in said], [thing(*place) for place in true], SIZE)
    few, many = sorted([said, true], key=len)
    assert len(pairs) == max(sum(map(hit, few, order)) for order in itertools.permutations(many, len(few)))
    assert all(hit(said[point], true[item]) for point, item in pairs)
    assert len({point for point, _ in pairs}) == len({item for _, item in pairs}) == len(pairs)


@pytest.mark.parametrize("box", [None, (100, 50, 100, 50)])
def test_an_object_with_no_area_is_hit_within_a_radius(box):
    item = SceneObject(100, 50, box=box)
    assert match_points([Point(111, 50), Point(100, 59)], [item], (200, 100)) == [(1, 0)]
    assert match_points([Point(111, 50)], [item], (200, 100)) == []
