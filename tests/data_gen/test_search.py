import itertools
import math

import numpy as np
import pytest

from data_gen import load_task
from data_gen.drawing import LETTERS, glyph_mask
from pointing import UserError
from pointing.traces import Canvas, Trace, trace_format

PAPER = load_task("search", "paper")


def scenes(split, rows, task=PAPER):
    return [task.sample(0, split, index) for index in range(rows)]


def test_the_six_letters_differ():
    assert len({glyph_mask(letter, 12).tobytes() for letter in LETTERS}) == 6


def test_a_scene_has_fifty_letters_apart_and_each_distractor_shares_one_feature():
    for example in scenes("test_ood", 12):
        color, shape = example.query.split()
        assert len(example.objects) == 50
        assert min(math.dist((a.x, a.y), (b.x, b.y)) for a, b in itertools.combinations(example.objects, 2)) >= 27
        shared = [(item.color == color) + (item.shape == shape) for item in example.objects]
        assert (shared.count(2), shared.count(0)) == (example.count, 0)
        assert len({(item.color, item.shape) for item in example.objects}) <= 3


def test_random_distractors_are_any_conjunction_but_the_target():
    task = load_task("search", {"splits": {"train": {"counts": 2, "per_count": 10, "random_distractors": 1}}})
    for index, example in enumerate(scenes("train", 10, task)):
        labels = [item.label for item in example.objects]
        assert (len(labels), labels.count(example.query)) == (50, 0 if index % 2 else 2)
        assert len(set(labels)) > 15


def test_half_of_every_split_has_no_target():
    assert [example.count for example in scenes("test_ood", 12)] == [1, 0, 2, 0, 10, 0, 30, 0, 40, 0, 50, 0]
    assert [example.answer for example in scenes("train", 4)] == [True, False, True, False]
    assert PAPER.splits["train"].rows == 2000


def test_unseen_targets_are_never_trained_on():
    task = load_task("search", "tiny")
    asked = {split: {example.query for example in scenes(split, 120, task)} for split in task.splits}
    assert asked["train"] == asked["test_id"] == asked["test_ood_targets"]
    assert asked["test_ood"] == asked["test_ood_conjunctions"]
    assert (len(asked["train"]), len(asked["test_ood"]), asked["train"] & asked["test_ood"]) == (6, 10, set())


def test_distractors_of_the_targets_color_follow_the_truncated_normal():
    task = load_task("search", {"canvas": 64, "size": 4, "spacing": 0})
    same = [sum(it.color == row.query.split()[0] for it in row.objects) for row in scenes("train", 1000, task)[1::2]]
    # A normal of deviation 12, cut 25 either side of its mean, has a deviation of 10.75.
    assert (np.mean(same), np.std(same)) == pytest.approx((25, 10.75), abs=1.2)


def test_a_trace_stops_at_the_first_target_and_else_visits_everything():
    style = trace_format("described")
    for example in scenes("test_ood", 8):
        text = style.render(Trace.of(example), Canvas(example.size))
        said = [f"{point.color} {point.shape}" for point in style.parse(text, Canvas(example.size)).points]
        assert text.endswith(f"[{example.answer}]")
        if example.answer:
            first = min((item.x, item.y) for item in example.objects if item.label == example.query)
            assert said.index(example.query) == len(said) - 1 == sum((it.x, it.y) < first for it in example.objects)
        else:
            assert len(said) == 50


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"set_size": 60}, "60 objects, but the canvas has room for 51"),
        ({"set_size": 20}, "50 targets among 20"),
        ({"unseen": ["red L"]}, "both trained and unseen"),
        ({"trained": ["pink L"]}, "'pink L' is not one of the colors"),
        ({"splits": {"train": {"counts": 1, "conjunctions": "unseen"}}}, "cannot have unseen"),
        ({"splits": {"train": {"counts": "0-1"}}}, "leave 0 out"),
    ],
)
def test_impossible_searches_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        load_task("search", settings)
