import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageColor

from data_gen import generate_dataset, load_task
from data_gen.drawing import SHAPES, glyph_mask
from data_gen.placement import free_capacity, place_densely, place_freely, place_on_grid
from pointing import UserError
from pointing.dataset import Dataset
from pointing.images import decode_image
from tests.samples import command


def counting(counts="15", **settings):
    return load_task("counting", {"splits": {"s": {"counts": counts}}, **settings})


@given(st.integers(0, 2**32), st.tuples(*[st.integers(8, 300)] * 2), st.integers(3, 60), st.integers(0, 70))
def test_free_placement_at_capacity_keeps_objects_apart_and_on_the_canvas(seed, canvas, size, spacing):
    count = min(free_capacity(canvas, size, spacing), 120)
    if size > min(canvas):
        assert count == 0
        return
    centres = place_freely(np.random.default_rng(seed), count, canvas, size, spacing)
    assert len(centres) == count
    assert all(size / 2 <= centre[axis] <= canvas[axis] - size / 2 for centre in centres for axis in (0, 1))
    for a, b in itertools.combinations(centres, 2):
        assert max(abs(a[0] - b[0]), abs(a[1] - b[1])) >= size
        assert math.dist(a, b) >= spacing


def test_a_full_grid_uses_every_cell_once():
    assert sorted(place_on_grid(np.random.default_rng(0), 4, (28, 40), 2)) == [(7, 10), (7, 30), (21, 10), (21, 30)]


@pytest.mark.parametrize(
    ("diversity", "kinds"),
    [
        ("low", {(1, 1)}),
        ("medium-color", {(1, 15)}),
        ("medium-shape", {(15, 1)}),
        ("medium", {(1, 15), (15, 1)}),
        ("high", {(15, 15)}),
    ],
)
def test_diversity(diversity, kinds):
    task = counting(diversity=diversity)
    scenes = [task.sample(0, "s", index).objects for index in range(20)]
    assert {(len({it.shape for it in scene}), len({it.color for it in scene})) for scene in scenes} == kinds


def test_the_picture_shows_exactly_the_listed_objects():
    example = counting(diversity="high").sample(0, "s", 0)
    pixels = np.array(decode_image(example.image))
    for item in example.objects:
        left, top, right, bottom = map(int, item.box)
        patch = pixels[top:bottom, left:right]
        assert (patch == ImageColor.getrgb(item.color)).all(-1).sum() > 10
        rows, columns = np.nonzero((patch != 255).any(-1))
        assert abs(left + (columns.min() + columns.max() + 1) / 2 - item.x) <= 0.5
        assert abs(top + (rows.min() + rows.max() + 1) / 2 - item.y) <= 0.5
        patch[:] = 255
    assert (pixels == 255).all()


def test_the_fifteen_shapes_differ():
    assert len({glyph_mask(shape, 12).tobytes() for shape in SHAPES}) == 15


@pytest.mark.parametrize(
    ("preset", "trained", "other"), [("paper", "medium", "high"), ("paper-high-to-medium", "high", "medium")]
)
def test_the_papers_splits(preset, trained, other):
    task, low, high = load_task("counting", preset), (6, 7, 8, 9, 10), (11, 12, 13, 14, 15)
    assert {
        name: (split.counts, split.per_count, split.diversity or task.diversity) for name, split in task.splits.items()
    } == {
        "train": (low, 400, trained),
        "test_id": (low, 400, trained),
        "test_ood": (high, 400, trained),
        "test_ood_diversity": (low, 400, other),
        "test_ood_both": (high, 400, other),
    }


def test_seeds_and_splits_share_no_scene():
    task = load_task("counting", "paper")
    keys = list(itertools.product(range(6), ["train", "test_id"], range(12)))
    assert len({task.sample(*key).image for key in keys}) == len(keys)


def test_the_same_seed_gives_the_same_data_with_any_number_of_workers(tmp_path):
    task = load_task("counting", {"base": "tiny", "splits": {"train": {"counts": "1-2", "per_count": 650}}})
    alone, shared = (generate_dataset(task, tmp_path / str(workers), 3, workers=workers) for workers in (1, 2))
    assert list(alone.examples("train")) == list(shared.examples("train"))
    assert alone.card == shared.card


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"counts": 16, "diversity": "high"}, "only 15"),
        ({"counts": 60, "diversity": "low"}, "room for 35"),
        ({"counts": 5, "grid": 2}, "room for 4"),
        ({"grid": 10}, "overflow"),
        ({"shapes": ["dog"]}, "unknown shape 'dog'"),
        ({"colors": ["reddish"]}, "reddish"),
        ({"colors": ["gray", "grey"]}, "listed twice"),
        ({"canvs": 3}, "canvs: unknown key"),
        ({"counts": "1-99999999999"}, "at most 1000"),
    ],
)
def test_impossible_scenes_are_refused_with_the_reason(settings, message):
    with pytest.raises(UserError, match=message):
        counting(**settings)


def test_generate_like_a_model(trained_run, tmp_path):
    flags = "--seed 9 --split more --counts 5,7-8 --per-count 2"
    command("generate", "counting", "--like", trained_run / "point", "--out", tmp_path / "d", *flags.split())
    dataset = Dataset(tmp_path / "d")
    assert dataset.splits == ["more"]
    assert [(row.size, row.answer) for row in dataset.examples("more")] == [((42, 42), n) for n in (5, 7, 8, 5, 7, 8)]


@given(st.integers(0, 2**32), st.integers(1, 30), st.sampled_from([1, 2, 8]))
def test_dense_placement_keeps_objects_apart_and_on_the_canvas(seed, count, aspect):
    centres = place_densely(np.random.default_rng(seed), count, (256, 200), 24, max_aspect=aspect)
    assert len(centres) == count
    assert all(12 <= x <= 244 and 12 <= y <= 188 for x, y in centres)
    assert all(max(abs(a[0] - b[0]), abs(a[1] - b[1])) >= 24 for a, b in itertools.combinations(centres, 2))


def test_dense_regions_come_tall_and_wide():
    spans = [np.ptp(place_densely(np.random.default_rng(seed), 10, (256, 256), 28, 0, 8), axis=0) for seed in range(30)]
    ratios = [width / height for width, height in spans]
    assert min(ratios) < 0.5 < 2 < max(ratios)


def test_an_overhanging_object_counts_only_if_its_centre_is_on_the_canvas():
    splits = {"s": {"counts": 10, "overhang": 1}}
    examples = [load_task("counting", {"splits": splits}).sample(0, "s", index) for index in range(30)]
    objects = [item for example in examples for item in example.objects]
    assert all(example.answer == len(example.objects) <= 10 for example in examples)
    assert all(0 <= item.x < 256 and 0 <= item.y < 256 for item in objects)
    assert len(objects) < 300
    assert any(min(item.box) < 0 for item in objects)
    assert any(max(item.box) > 256 for item in objects)


def test_a_split_can_have_its_own_canvas():
    splits = {"small": {"counts": 3}, "large": {"counts": 100, "canvas": "768x512"}}
    task = load_task("counting", {"diversity": "random", "splits": splits})
    small, large = (task.sample(0, split, 0) for split in splits)
    assert [decode_image(example.image).size for example in (small, large)] == [(256, 256), (768, 512)]
    assert (large.size, large.answer) == ((768, 512), 100)
    assert max(item.x for item in large.objects) > 512
    with pytest.raises(UserError, match="need free placement"):
        load_task("counting", {"base": "tiny", "splits": splits})
