"""Objects of many sizes: which scales are chosen, what each is taught, and how their points are joined."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from pointing import Point, Pointer, SceneObject, write_dataset
from pointing.config.sections import AugmentationSettings
from pointing.images import encode_png
from pointing.inference.merging import merge_points
from pointing.inference.tiles import Tile, Tiling
from pointing.regions import Region
from pointing.training.data.crops import CropGeometry, choose_crops
from pointing.training.data.sources import SourceExample
from pointing.training.data.windows import cut_windows
from pointing.transforms import CropSettings, Level
from pointing.transforms.pyramid import apparent_sizes
from tests.samples import COMPACT, dotted, prepared_for, refusal, run_recipe, stopped_by_sigterm

PYRAMID = CropSettings(
    scale=1,
    crop_size=32,
    object_sizes={"discs": 20, "specks": 8},
    pyramid=[
        Level(scale=1, object_sizes={"discs": 12, "specks": 8}),
        Level(scale=0.4, smallest=20, object_sizes={"discs": 30}),
        Level(scale=0.16, smallest=50, object_sizes={"discs": 80}),
    ],
)


def disc(x, y, side, label="discs"):
    return SceneObject(x, y, label, (x - side / 2, y - side / 2, x + side / 2, y + side / 2))


def photo_of(name, size, objects, label="discs"):
    image = Image.new("RGB", size, "white")
    for item in objects:
        ImageDraw.Draw(image).ellipse(item.box or (item.x - 1, item.y - 1, item.x + 1, item.y + 1), fill="red")
    row = replace(dotted(name, size, 0), image=encode_png(image), query=label)
    return replace(row, objects=tuple(objects), answer=len(objects))


def crops_for(folder, rows, only_points=True, limit=None, **flags):
    dataset = write_dataset(folder / "data", {"train": rows})
    geometry = CropGeometry.for_token_size(8)
    return choose_crops(AugmentationSettings(crops=True, **flags), dataset, limit or len(rows), geometry, only_points)


def boxed(label, sides):
    return photo_of(label, (900, 600), [disc(450, 300, side, label) for side in sides], label)


def test_objects_of_one_size_or_of_labels_that_share_a_crop_keep_one_scale(tmp_path):
    crops = crops_for(tmp_path, [boxed("cells", [90, 110] * 500), boxed("specks", range(30, 50)), boxed("big", [190])])
    assert (crops.pyramid, crops.scales, crops.crop_size) == ((), 1, 56)


@pytest.mark.parametrize(
    ("side", "limit", "scale", "crop_size"), [(40, 2, 0.5, 48), (40, 1, 0.725, 64), (24, 1, 1, 64), (10, 1, 2, 48)]
)
def test_few_objects_are_seen_larger_but_not_enlarged_for_it(side, limit, scale, crop_size, tmp_path):
    rows = [replace(boxed("pears", [side] * 600), id=name, image_id=name) for name in "ab"]
    crops = crops_for(tmp_path, rows, limit=limit)
    assert (crops.scale, crops.crop_size) == (scale, crop_size)


@pytest.mark.parametrize("side", [6, 300])
def test_a_stray_box_makes_no_pyramid(side, tmp_path):
    assert not crops_for(tmp_path, [boxed("pears", range(30, 58)), boxed("stray", [side])]).pyramid


def test_a_wide_range_gets_levels_and_each_label_only_those_that_it_needs(tmp_path, capsys):
    crops = crops_for(tmp_path, [boxed("fish", np.geomspace(20, 400, 50)), boxed("rays", range(150, 200))])
    assert [crops.levels_of(label) for label in ("fish", "rays", "unseen")] == [[0, 1, 2], [1], [0, 1, 2]]
    for level in crops.pyramid:
        assert all(10 <= level.scale * side <= 40 for side in level.object_sizes.values())
    assert f"--scale {crops.scale:g} --scales 3 --crop_size 64" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [{"scale": 0.3}, {"scales": 1}, {"only_points": False}], ids=str)
def test_one_scale_is_kept_if_it_is_asked_for_or_a_direct_model_trains(flags, tmp_path):
    assert not crops_for(tmp_path, [boxed("fish", np.geomspace(20, 400, 50))], **flags).pyramid


def test_the_printed_flags_give_the_same_pyramid_even_with_an_empty_level_between(tmp_path):
    rows = [boxed("eggs", [20] * 30), boxed("whales", [400] * 25)]
    crops = crops_for(tmp_path / "derived", rows)
    assert (len(crops.pyramid), crops.scales) == (2, 4)
    assert crops_for(tmp_path / "given", rows, scale=crops.scale, scales=4, crop_size=crops.crop_size) == crops


def crowd():
    """Rows of heads that are 5 px apart at the top, and over 100 at the bottom."""
    gaps = np.geomspace(5, 110, 30)
    rows = zip(gaps.cumsum(), gaps, strict=True)
    return [SceneObject(gap * (index + 0.5), y, "heads") for y, gap in rows for index in range(12)]


def test_a_crowd_in_perspective_gets_levels_from_its_points_and_an_even_one_does_not(tmp_path):
    heads = crowd()
    crops = crops_for(tmp_path / "crowd", [photo_of("crowd", (1400, 1100), heads, "heads")])
    taught = [crops.taught_at(level, "heads", heads) for level in range(len(crops.pyramid))]
    # Spacing only bounds an object's size, so the finest level has them all.
    assert taught[0] == tuple(heads)
    assert len(taught) > 1 and set(heads[-12:]) <= set(taught[-1]) <= set(heads[len(heads) // 2 :])
    even = [SceneObject(x, y) for x, y in np.random.default_rng(0).uniform(0, 1000, (900, 2))]
    assert not crops_for(tmp_path / "even", [photo_of("even", (1000, 1000), even)]).pyramid


def test_a_size_is_the_boxs_or_the_local_spacing_or_unknown():
    grid = [SceneObject(10 * x, 10 * y) for x in range(4) for y in range(4)]
    assert apparent_sizes([*grid, grid[0], disc(500, 500, 33)]).tolist() == [10] * 17 + [33]
    assert np.isnan(apparent_sizes(grid[:3])).all()
    assert not len(apparent_sizes([]))


@pytest.mark.parametrize(
    ("side", "levels"), [(2, [0]), (16, [0]), (18, [0, 1]), (23, [0, 1]), (30, [1]), (55, [1, 2]), (900, [2])]
)
def test_a_boxed_object_is_taught_at_the_level_of_its_size_and_near_a_bound_at_both(side, levels):
    assert [level for level in range(3) if PYRAMID.taught_at(level, "discs", [disc(0, 0, side)])] == levels


@settings(max_examples=15)
@given(st.integers(120, 700), st.integers(120, 500), st.booleans(), st.integers(0, 99))
def test_the_windows_of_every_level_show_each_of_its_objects_where_its_point_is(width, height, is_partial, seed):
    rng, region = np.random.default_rng(seed), Region(((10, 10, width, height),)) if is_partial else None
    discs = [disc(*rng.uniform(20, (width, height)), side) for side in (10, 12, 30, 36, 70)]
    row = replace(photo_of("a", (width, height), [*discs, disc(width, height, 80)]), region=region)
    specks, found = replace(row, query="specks", objects=(), answer=0), []
    for file, (window, *others) in cut_windows(row.image, [row, specks], PYRAMID):
        picture = Image.open(io.BytesIO(file))
        assert picture.size == pytest.approx(window.size, abs=1)
        for item in window.objects:
            place = (np.array([item.x, item.y]) / window.size * picture.size).clip(0, np.subtract(picture.size, 1))
            assert picture.getpixel(place.astype(int).tolist())[1] < 100
            found.append((item.box[2] - item.box[0], len(others)))
    sides, with_specks = zip(*sorted(found, key=lambda pair: pair[::-1]), strict=True)
    assert sides == pytest.approx([11.2, 12, 12.8, 14.4, 10, 12], rel=0.07)
    assert with_specks == (0, 0, 0, 0, 1, 1)


def test_a_coarser_tile_shows_and_maps_back_a_larger_part():
    tiling, image = Tiling(32, 32, views=4, flips="both", coarser=(4,)), Image.new("RGB", (128, 128), "white")
    ImageDraw.Draw(image).rectangle((16, 80, 31, 95), fill="red")
    tiles = tiling.tiles(image.size)
    coarse = [pair for pair in zip(tiles, tiling.cut(image, tiles), strict=True) if pair[0].level == 1]
    assert len(coarse) == 2
    for tile, picture in coarse:
        place = np.argwhere(np.asarray(picture)[..., 1] < 100).mean(0)[::-1] + 0.5
        assert tiling.to_photo(tile, place[None])[0] == pytest.approx([24, 88])


def test_two_levels_count_an_object_once_and_a_large_one_hides_one_small_one_at_most():
    fine, coarse = (Tile(0, (50, 50), (100, 100), (False, False), level) for level in range(2))
    small = [Point(48, 50, confidence=0.5), Point(60, 50, confidence=0.9)]
    found = [(fine, small), (coarse, [Point(50, 50, confidence=0.6), Point(10, 10, confidence=0.75)])]
    merged = merge_points(found, (100, 100), {0: 4, 1: 20}, 0.7)
    assert {round(it.x): it.confidence for it in merged} == pytest.approx({10: 0.75, 50: 1 - 0.5 * 0.4, 60: 0.9})


def mixed_sizes(number):
    """One disc that no crop of the finest level can hold, or none, beside a few small ones."""
    rng = np.random.default_rng(number)
    small = [disc(14 + 24 * cell, rng.uniform(10, 16), 9) for cell in rng.permutation(4)[: 2 + number % 3]]
    large = [disc(rng.uniform(34, 66), 62, rng.uniform(52, 60))] * (number % 4 > 0)
    return photo_of(f"photo-{number}", (100, 96), small + large)


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    rows = list(map(mixed_sizes, range(40)))
    splits = {"train": rows[:28], "val": rows[28:34], "test": rows[34:]}
    return write_dataset(tmp_path_factory.mktemp("discs") / "data", splits)


def test_a_run_finds_small_objects_and_ones_larger_than_its_finest_crop(discs, tmp_path):
    flags = {"scale": 1, "scales": 3, "crop_size": 32, "views": 4, "global_batch_size": 16, "max_steps": 300}
    run_recipe(tmp_path, "real_count", dataset=discs.folder, **COMPACT, **flags)
    [entry] = json.loads((tmp_path / "results.json").read_text())["results"]
    assert entry["f1"] > 0.9
    row = mixed_sizes(101)
    [reply], large = Pointer(tmp_path).predict(row.image), row.objects[-1]
    assert sum(np.hypot(point.x - large.x, point.y - large.y) < 15 for point in reply.points) == 1
    more = {"dataset": discs.folder, "max_steps": 1, "eval_limit": 1, "max_new_tokens": 2}
    run_recipe(tmp_path / "continued", "real_count", model_name_or_path=tmp_path / "point", **more)
    assert Pointer(tmp_path / "continued").crops == Pointer(tmp_path).crops


def test_in_a_pyramid_every_image_token_on_an_object_names_it_and_one_has_its_position(discs, tmp_path):
    flags = {"scale": 1, "scales": 3, "crop_size": 32}
    prepared = prepared_for(tmp_path, discs, "real_count", **COMPACT, **flags)
    chat, shown = prepared.chat, replace(dotted("a", (32, 32)), query="discs", objects=(disc(12.5, 12.5, 26),))
    ids = np.append(chat.prompt_ids("Point to each discs", shown.size), 0)
    targets = np.zeros((len(ids), 3), int)
    prepared.training_set("point").soft_targets.label_image_tokens(targets, ids, SourceExample(shown, None))
    cells = [
        list(map(chat.piece, row)) for row in targets[np.flatnonzero(ids == chat.family.image_token_id) + 1].tolist()
    ]
    assert [index for index, cell in enumerate(cells) if cell[2] == "discs"] == [1, 4, 5, 6, 9]
    assert [index for index, cell in enumerate(cells) if cell[0] != "[0]"] == [5]


def test_a_run_that_began_at_one_scale_resumes_at_it(discs, tmp_path, monkeypatch):
    flags = COMPACT | {"dataset": discs.folder, "crop_size": 32, "max_steps": 2, "views": 1, "max_new_tokens": 2}
    with monkeypatch.context() as patch, stopped_by_sigterm():
        patch.setattr("pointing.training.data.crops.ObjectSizes.fit_one_scale", lambda *_: True)
        run_recipe(tmp_path / "run", "real_count", **flags)
    (tmp_path / "run/prepared/crops.json").unlink()
    run_recipe(tmp_path / "run", "real_count", **flags)
    assert not Pointer(tmp_path / "run").crops.pyramid
    assert crops_for(tmp_path, list(discs.examples("train")), crop_size=32).pyramid


def test_a_direct_model_is_refused_several_scales(discs, tmp_path, capsys):
    flags = COMPACT | {"dataset": discs.folder, "modes": ["point", "direct"], "scales": 2}
    assert "cannot be merged across scales" in refusal(capsys, run_recipe, tmp_path, "real_count", **flags)
