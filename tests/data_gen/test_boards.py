import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen import load_task
from data_gen.tasks.comparison import second_count
from pointing import UserError
from pointing.images import decode_image

PAPER = load_task("boards", "paper")


def stones_in(example, cell):
    """The colour at each cell's middle, a little off the lines, read from the pixels alone."""
    middles = np.array(decode_image(example.image))[cell // 2 + 2 :: cell, cell // 2 + 2 :: cell]
    return (middles == 0).all(-1), (middles == 255).all(-1)


@given(st.integers(0, 10**6))
def test_a_board_shows_its_black_stones_and_about_as_many_white(index):
    example = PAPER.sample(0, "vision_ve", index)
    black, white = stones_in(example, 14)
    assert example.size == (266, 266)
    assert sorted((14 * x + 7, 14 * y + 7) for y, x in np.argwhere(black)) == [(it.x, it.y) for it in example.route]
    assert black.sum() == example.answer == 50 + index % 50
    assert abs(white.sum() - black.sum()) <= 30


def test_a_string_has_exactly_its_count_of_c():
    for index in range(40):
        example = PAPER.sample(0, "train_text", index)
        letters = example.text.strip("[ ]").split()
        assert (len(letters), letters.count("c"), set(letters) - {"c"}) == (361, index, {"a", "b"})
        assert (example.answer, example.image) == (index, None)


def test_a_string_of_places_lists_the_points_of_its_trace():
    task = load_task("boards", {"base": "tiny", "strings": "places"})
    example = task.sample(0, "text_ve", 3)
    assert example.text == ", ".join(f"({it.x / 0.64:.1f}, {it.y / 0.64:.1f})" for it in example.route)


def test_a_margin_keeps_stones_on_whole_tokens_and_a_crowded_board_is_possible():
    task = load_task("boards", {"base": "qwen3-vl", "splits": {"full": {"counts": "30-36"}}})
    for index in range(7):
        black, white = stones_in(task.sample(0, "full", index), 32)
        assert black.shape == (8, 8)
        assert black[1:-1, 1:-1].sum() == 30 + index <= 36 - white.sum()
    with pytest.raises(UserError, match="asks for 37, but the board has 36"):
        load_task("boards", {"base": "qwen3-vl", "splits": {"over": {"counts": 37}}})


@pytest.mark.parametrize("split", ["vision_ve", "vision_ve_hard", "text_id_hard"])
def test_comparisons_are_balanced_and_true_to_their_strings(split):
    task = load_task("comparison", "tiny")
    rows = [task.sample(0, split, index) for index in range(200)]
    gaps = np.array([second_count(row) - row.count for row in rows])
    assert [row.answer for row in rows] == (gaps == 0).tolist() == [True, False] * 100
    assert np.abs(gaps).max() in ([5] if "hard" in split else range(30, 45))
    assert all(row.text.count("[") == (1 if row.image else 2) for row in rows)
