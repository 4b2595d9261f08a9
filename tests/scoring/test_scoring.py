import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import pointing
from pointing import Example, SceneObject, write_dataset
from pointing.scoring import score_split
from pointing.scoring.matching import HitRule, match_points
from pointing.scoring.metrics import wilson_interval
from pointing.scoring.threshold import DEFAULT_THRESHOLD, choose_threshold
from pointing.traces import Canvas, Point, trace_format
from pointing.traces.reply import Reply, parse_reply
from tests.samples import dotted

SIZE = (100, 100)


def thing(x, y, shape=None, color=None):
    return SceneObject(x, y, box=(x - 10, y - 10, x + 10, y + 10), shape=shape, color=color)


def scene(*objects):
    return Example("a", "a", None, *SIZE, "counting", "objects", len(objects), objects)


def score(name, *rows):
    form = trace_format(name)
    return score_split([(row, parse_reply(text, text.endswith("…"), form, Canvas(SIZE))) for row, text in rows], form)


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


def test_without_boxes_the_default_radius_follows_the_spacing(tmp_path):
    def dataset(name, gap):
        objects = tuple(SceneObject(10 + gap * x, 10 + gap * y) for x in range(3) for y in range(3))
        return write_dataset(tmp_path / name, {"train": [replace(dotted("a", (1000, 800), 9), objects=objects)]})

    dense, sparse = HitRule.for_dataset(dataset("dense", 12)), HitRule.for_dataset(dataset("sparse", 300))
    assert (dense.radius_in((1000, 800)), sparse.radius_in((1000, 800))) == (9, 50)
    pair = [Point(30, 10)], [SceneObject(10, 10)], (1000, 800)
    assert (match_points(*pair, dense), match_points(*pair, sparse)) == ([], [(0, 0)])


def test_a_given_radius_applies_to_boxes_too():
    pair = [Point(30, 10)], [SceneObject(10, 10, box=(0, 0, 50, 50))], (100, 100)
    assert (match_points(*pair), match_points(*pair, HitRule(radius=19))) == ([(0, 0)], [])


def test_a_crowd_is_matched_without_comparing_every_pair():
    objects = [SceneObject(10 * x, 10 * y) for x in range(250) for y in range(200)]
    points = [Point(item.x + 2, item.y) for item in objects]
    assert match_points(points, objects, (2500, 2000), HitRule(radius=9)) == [(n, n) for n in range(50_000)]


def test_the_threshold_separates_true_points_from_false_ones_if_there_is_evidence():
    def threshold(photos):
        example = dotted("a", (400, 400), 5)
        true = [Point(item.x, item.y, confidence=0.8) for item in example.objects]
        return choose_threshold([(example, [*true, *[Point(0, 0, confidence=0.6)] * 5])] * photos, HitRule())

    assert 0.6 < threshold(20) <= 0.8
    assert threshold(0) == DEFAULT_THRESHOLD


def test_faint_hits_among_few_objects_do_not_drag_the_threshold_to_the_floor():
    example = dotted("a", (400, 400), 12)
    points = [Point(it.x, it.y, confidence=0.06 if index < 2 else 0.8) for index, it in enumerate(example.objects)]
    assert choose_threshold([(example, points)], HitRule()) > 0.2
    assert choose_threshold([(example, points)] * 50, HitRule()) <= 0.06


def test_a_reply_with_a_verdict_and_a_count_answers_either_question():
    replies, counting = ["Yes, there is 1 red T.", "No, although I see 5 letters."], scene(thing(20, 20))
    searches = [replace(counting, task="search", answer=answer) for answer in (True, False)]
    assert pointing.score(replies, searches, trace="plain").metrics["accuracy"] == 1
    assert pointing.score(replies[:1], [counting], trace="plain").metrics["accuracy"] == 1
