from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointing import Canvas, Point, Trace, UserError
from pointing.scoring import count_reward, format_reward, point_f1_reward
from pointing.traces import trace_format

PLACES = [(10, 10), (50, 50), (90, 20)]
OBJECTS = [{"x": x, "y": y} for x, y in PLACES]
REWARDS = point_f1_reward, count_reward, format_reward


def text(places, total=None):
    trace = Trace(tuple(Point(*place) for place in places), len(places) if total is None else total)
    return trace_format("numbered").render(trace, Canvas((100, 100)))


def rewards(reply, objects=OBJECTS, answer=3):
    columns = {"width": [100], "height": [100], "answer": [answer], "objects": [objects], "prompts": [""]}
    return [reward([[{"role": "assistant", "content": reply}]], **columns)[0] for reward in REWARDS]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (text(PLACES), [1, 1, 1]),
        (text(PLACES[:2]), [4 / 5, 1 / 2, 1]),
        (text(PLACES[:2], total=3), [4 / 5, 1 / 2, 0]),
        (text([PLACES[0]] * 3), [1 / 3, 1 / 3, 0]),
        (text([(30, 30), (70, 70), (30, 70)]), [0, 1 / 4, 1]),
        (text([(x, y) for x in range(10, 100, 10) for y in range(10, 100, 10)]), [6 / 84, 1 / 79, 1]),
        (text([], total=3), [0, 1 / 4, 0]),
        ("three", [0, 0, 0]),
    ],
    ids=["right", "miss", "right total only", "repeats", "guesses", "spray", "no points", "malformed"],
)
def test_hand_worked_rewards(reply, expected):
    assert rewards(reply) == pytest.approx(expected)


def test_counts_alone_earn_no_reward_because_guesses_would_win_it():
    with pytest.raises(UserError, match="scattered points would win"):
        rewards(text([(30, 30), (70, 70), (30, 70)]), None)


def test_an_empty_scene_rewards_an_empty_trace():
    assert rewards(text([]), [], 0) == [1, 1, 1]


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)) | st.sampled_from(PLACES), min_size=1, max_size=30))
def test_no_extra_point_goes_unpunished(extra):
    f1, count, _ = rewards(text(PLACES + extra))
    assert f1 == pytest.approx(6 / (6 + len(extra)))
    assert count == 1 / (1 + len(extra))


def test_a_format_in_resized_pixels_needs_the_resized_size():
    reward, reply = partial(point_f1_reward, trace="qwen2.5-vl"), '[{"point_2d": [20, 20], "label": "a"}]'
    columns = {"width": [100], "height": [100], "answer": [1], "objects": [OBJECTS[:1]]}
    assert reward([reply], resized=[(200, 200)], **columns) == [1]
    with pytest.raises(UserError, match="resized is missing"):
        reward([reply], **columns)


def test_a_repeated_point_finds_no_second_object_even_within_its_reach():
    cluster = [{"x": x, "y": 50} for x in (47, 50, 53)]
    assert rewards(text([(50, 50), (50, 50), (50.3, 50)]), cluster) == pytest.approx([1 / 3, 1 / 3, 0])


def test_right_points_on_crowded_objects_are_not_repeats():
    places = [(50, 50), (50.6, 50), (100, 100)]
    assert rewards(text(places), [{"x": x, "y": y} for x, y in places]) == [1, 1, 1]


def test_a_verdict_is_no_total():
    assert rewards(text(PLACES[:1], total=True), OBJECTS[:1], 1) == [1, 0, 0]


def test_objects_in_another_layout_are_refused():
    with pytest.raises(UserError, match="lists of"):
        rewards(text(PLACES), {"x": [10], "y": [10]})
