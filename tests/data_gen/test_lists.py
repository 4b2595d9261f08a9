import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen import load_task
from data_gen.placement import place_densely, place_freely, place_on_grid
from data_gen.tasks.lists import FRUITS, gaps, mix, plural
from pointing import UserError

seeds, counts = st.integers(0, 2**32).map(np.random.default_rng), st.integers(2, 9)


def test_the_answer_is_what_the_text_asks_for():
    task = load_task("lists", {"separators": "commas, various, less, more, none"})
    for index in range(300):
        example = task.sample(0, "test", index)
        label = re.search(r"How many (\w+)", example.text)[1]
        items = [word for word in re.findall(r"\w+", example.text) if word in FRUITS]
        assert example.answer == sum(label in ("items", plural(item)) for item in items) > 0
    assert [plural(word) for word in ("fig", "peach", "cherry", "key")] == ["figs", "peaches", "cherries", "keys"]


@given(seeds, counts)
def test_mixtures_are_what_they_are_called(rng, count):
    kinds = {name: mix(rng, name, count, 9) for name in ("monotypic", "unique", "repeats", "grouped")}
    assert {len(it) for it in kinds.values()} == {count}
    assert len(set(kinds["monotypic"])) == 1 <= len(set(kinds["repeats"])) < len(set(kinds["unique"])) == count
    assert np.count_nonzero(np.diff(kinds["grouped"])) == len(set(kinds["grouped"])) - 1


@given(seeds, counts, st.sampled_from(["various", "less", "more", "none"]), st.sampled_from(["first", "last"]))
def test_spans_hold_the_items_and_the_altered_separators(rng, count, separators, place):
    marks = gaps(rng, separators, count)
    written = load_task("lists").write(FRUITS[:count], place, "fig", marks)
    assert tuple(written.text[slice(*span)] for span in written.items) == FRUITS[:count]
    assert [written.text[slice(*span)] for span in written.separators] == [mark for mark in marks if mark]
    assert sum(mark != "," for mark in marks) == (count - 1 if separators == "none" else count // 2)


def test_the_control_never_trains_on_a_fruit():
    assert not set(load_task("lists", "tiny").splits["train"].items) & set(FRUITS)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"items": "a, b"}, "9 unique items"), ({"items": "a, a"}, "twice"), ({"question_last": "{label}?"}, "once each")],
)
def test_impossible_lists_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        load_task("lists", settings)


@given(seeds, st.integers(0, 36))
def test_dense_scenes_take_few_cells_of_the_grid(rng, count):
    centres = np.array(place_on_grid(rng, count, (84, 84), 6, dense=True)).reshape(-1, 2)
    assert len(np.unique(centres, axis=0)) == count
    assert ((centres % 14 == 7) & (centres > 0) & (centres < 84)).all()
    assert not count or np.prod(np.ptp(centres, axis=0) / 14 + 1) <= 3 * count


def test_dense_free_scenes_are_closer_than_sparse_ones():
    rng = np.random.default_rng(0)
    dense, sparse = (
        np.array([place(rng, 9, (560, 560), 28) for _ in range(20)]) for place in (place_densely, place_freely)
    )
    assert np.ptp(dense, axis=1).max() < 140 < np.ptp(sparse, axis=1).min()
    assert dense.min() >= 14 <= 560 - dense.max()
