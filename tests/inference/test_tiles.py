"""Tiling, with a stand-in for the model that finds dots in the pixels that it is shown."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage

from pointing import Point, Pointer, Reply, UserError
from pointing.dataset import Dataset
from pointing.inference.backends import Completion
from pointing.inference.confidence import with_confidences
from pointing.inference.merging import combine_replies, merge_points, merging_radii
from pointing.inference.tiles import Tile, Tiling, choose_tiling
from pointing.traces import Canvas, trace_format
from pointing.transforms.warp import PADDING
from tests.tiny_models import SEEING, save_tiny_model


def scattered(size, seed):
    """A photo of red dots that are at least 14 px apart, and their centres."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", size, "white")
    cells = [(x, y) for x in range(8, size[0] - 8, 20) for y in range(8, size[1] - 8, 20) if rng.random() < 0.5]
    centres = sorted((x + int(rng.integers(6)), y + int(rng.integers(6))) for x, y in cells)
    for x, y in centres:
        ImageDraw.Draw(image).rectangle((x - 2, y - 2, x + 1, y + 1), fill="red")
    return image, centres


def look(picture):
    pixels = np.asarray(picture).astype(int)
    redness = (pixels[..., 0] - pixels[..., 1] - 60).clip(min=0)
    blobs, count = ndimage.label(redness)
    centres = ndimage.center_of_mass(redness, blobs, range(1, count + 1))
    return Reply("", "ok", count, tuple(Point(x + 0.5, y + 0.5, confidence=0.9) for y, x in centres))


def assert_found(points, centres):
    assert len(points) == len(centres)
    assert all(min(math.dist(centre, (point.x, point.y)) for point in points) < 1 for centre in centres)


sizes = st.tuples(st.integers(20, 260), st.integers(20, 260))


@settings(max_examples=40)
@given(sizes, st.floats(48, 130), st.sampled_from([None, 96]), st.integers(1, 5), st.integers(0, 99))
def test_every_object_is_found_once_where_it_is(size, side, resolution, views, seed):
    (image, centres), tiling = (
        scattered(size, seed),
        Tiling(side if resolution else round(side), resolution, views, "both"),
    )
    tiles = tiling.tiles(size)
    replies = list(zip(tiles, map(look, tiling.cut(image, tiles)), strict=True))
    reply = combine_replies(replies, tiling, trace_format("numbered"), Canvas(size), "dots", {0: 5}, None)
    assert_found(reply.points, centres)
    assert trace_format("numbered").parse(reply.text, Canvas(size)).answer == reply.answer == len(centres)


@given(sizes, st.floats(16, 130), st.integers(1, 4), st.integers(0, 99))
def test_tiles_without_overlap_partition_the_photo_in_every_view(size, side, views, seed):
    tiles = Tiling(side, 64, views, "both", overlap=0).tiles(size)
    places = np.random.default_rng(seed).uniform(0, size, (50, 1, 2))
    inside = (np.abs(places - [tile.centre for tile in tiles]) < np.divide(tiles[0].extent, 2)).all(-1)
    assert inside.sum(1).tolist() == [min(views, 4)] * 50


def test_the_number_of_tiles_grows_with_the_area():
    small, large = (len(Tiling(64, 64).tiles((side, side))) for side in (1000, 2000))
    assert large / small == pytest.approx(4, rel=0.1)
    with pytest.raises(UserError, match="raise --tile"):
        Tiling(8, 64).tiles((8000, 8000))


@pytest.mark.parametrize(("darkest", "corner"), [(250, (255, 255, 255)), (100, PADDING)])
def test_shifted_views_are_padded_with_a_plain_training_background(darkest, corner, trained_run):
    info, image = Pointer(trained_run).info, Image.new("RGB", (200, 200), "red")
    data = info.training_data.model_copy(update={"backdrop": ([darkest] * 3 + [255] * 9, [255] * 12)})
    tiling = choose_tiling(info.model_copy(update={"training_data": data}), 100, 2, False, points=True)
    shifted = [tile for tile in tiling.tiles(image.size) if tile.view == 1]
    assert next(tiling.cut(image, shifted)).getpixel((0, 0)) == corner


def views_of(*found):
    return [(Tile(view, (50, 50), (100, 100), (False, False)), points) for view, points in enumerate(found)]


def test_confidence_is_the_mean_over_views_and_a_repeated_point_counts_once():
    sure, doubtful = Point(40, 40, confidence=0.9), Point(60, 60, confidence=0.8)
    found = views_of([sure, sure, doubtful], [Point(42, 40, confidence=0.3)], [sure], [])
    merged = merge_points(found, (100, 100), {0: 5}, 0)
    assert [(point.x, point.confidence) for point in merged] == [pytest.approx((40 + 0.6 / 2.1, 2.1 / 4)), (60, 0.2)]
    assert merge_points(found, (100, 100), {0: 5}, 0.3) == merge_points(found, (100, 100), {0: 5}, None) == merged[:1]


def test_close_objects_that_one_tile_tells_apart_stay_apart():
    pair = [Point(40, 40, confidence=1), Point(44, 40, confidence=1)]
    assert [point.x for point in merge_points(views_of(pair, pair), (100, 100), {0: 5}, None)] == [40, 44]


def test_a_failed_tile_has_no_vote_and_many_leave_no_answer():
    good, bad = Reply("", "ok", 1, (Point(40, 40, confidence=0.8),)), Reply("1:(", "truncated")
    options = Tiling(None), trace_format("numbered"), Canvas((100, 100)), "dots", {0: 5}, None
    reply = combine_replies(views_of(*[good] * 9, bad), *options)
    assert (reply.answer, reply.points[0].confidence, reply.failed_tiles) == (1, pytest.approx(0.8), 1)
    assert combine_replies(views_of(good, bad), *options) == Reply("1:(", "truncated", failed_tiles=1)


def test_a_direct_models_tile_totals_are_added_and_its_views_averaged():
    tiling = Tiling(50, 50, views=2, flips="horizontal", overlap=0)
    tiles = tiling.tiles((100, 50))
    totals = [[2, 3], [5, 4]]
    replies = [(tile, Reply("", "ok", totals[tile.view].pop())) for tile in tiles]
    assert (
        combine_replies(replies, tiling, trace_format("direct"), Canvas((100, 50)), "dots", {0: 5}, None).text == "[7]"
    )


@pytest.mark.parametrize("family", SEEING)
def test_every_family_predicts_in_tiles(family, tmp_path, monkeypatch):
    pointer = Pointer(save_tiny_model(family, tmp_path), tile=80, views=2, max_new_tokens=2, max_pixels=40_000)
    image, centres = scattered((130, 70), 0)
    # Random weights write nonsense, which must be reported as such.
    [reply] = pointer.predict(image)
    assert (reply.answer, reply.failed_tiles) == (None, 4)
    monkeypatch.setattr(Pointer, "stream", lambda _, asked, *more: ((key, look(tile)) for key, tile, *_ in asked))
    [replies] = pointer.predict_labels(image, ["dots", "spots"])
    assert replies["dots"].counted_by == "points"
    for label in ("dots", "spots"):
        assert_found(replies[label].points, centres)


@pytest.mark.parametrize("options", [{"tile": 3}, {"tile": "big"}, {"views": 0}, {"min_confidence": 1.5}], ids=str)
def test_bad_settings_are_named(pretrained, options):
    with pytest.raises(UserError, match=f"{next(iter(options))} must be"):
        Pointer(pretrained, **options)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (
            [
                [("1:(", 0.8), ("[0]", 0.2)],
                [("30.0, ", 0.5), ("33.0, ", 0.3), ("70.0, ", 0.2)],
                [("50.0)", 0.9), ("50.0, ", 0.1)],
                [(", 2:(", 0.6), (". ", 0.4)],
                [("80.0, ", 1.0)],
                [("10.0)", 0.5), ("5.0)", 0.25)],
                [(". [2]", 0.1)],
            ],
            [0.8 * 0.8**0.5 * 0.9, 0.6 * 0.75**0.5],
        ),
        (
            # One digit a token: another first digit moves the point by 10, and another last one by under 1.
            [
                [("1:(", 1.0)],
                [("3", 0.5), ("4", 0.5)],
                [("0", 0.6), ("2", 0.4)],
                [(".", 1.0)],
                [("0", 0.3), ("7", 0.3)],
                [(", 5.0). [1]", 1.0)],
            ],
            [(0.5 * 0.6) ** 0.5],
        ),
    ],
)
def test_a_points_confidence_sums_the_tokens_that_say_nearly_the_same(tokens, expected):
    pieces, form, canvas = [step[0][0] for step in tokens], trace_format("numbered"), Canvas((200, 100))
    text, edges = "".join(pieces), np.cumsum([0, *map(len, pieces)])
    completion = Completion(0, text, False, (), edges, tokens)
    points = with_confidences(form.parse(text, canvas).points, completion, form, canvas)
    assert [point.confidence for point in points] == pytest.approx(expected)


@given(st.tuples(st.integers(41, 300), st.integers(41, 300)), st.sampled_from([None, 24]))
def test_a_direct_models_tiles_hold_no_padding(size, resolution):
    tiling, image = Tiling(40, resolution, views=3, flips="horizontal", overlap=0), Image.new("RGB", size, "white")
    tiles = tiling.tiles(size)
    assert [tile.mirror for tile in tiles if tile.centre == tiles[0].centre] == [(False, False), (True, False)]
    assert all(np.asarray(picture).min() == 255 for picture in tiling.cut(image, tiles))


def test_an_image_that_fits_in_one_tile_keeps_the_models_own_reply(trained_run):
    image = next(Dataset(trained_run / "data").examples("test_id")).image
    [own], [fitting] = (Pointer(trained_run / "point", tile=tile).predict(image) for tile in ("off", 42))
    assert (fitting, fitting.counted_by) == (own, "stated total")
    assert Pointer(trained_run / "point", tile=41).predict(image)[0].counted_by == "points"


def test_points_of_one_tile_in_adjacent_coordinate_bins_are_one_object():
    found = views_of([Point(50, 50), Point(50 + 100 / 32, 50), Point(50, 50 + 300 / 32)])
    radii = merging_radii(None, "dots", [found[0][0]], bins=32)
    assert len(merge_points(found, (100, 100), radii, None)) == 2


def test_doubt_in_a_models_thoughts_does_not_lower_its_first_points_confidence():
    tokens = [[("<think>hm", 0.1)], [("</think>\n", 0.2)], [('[{"point_2d": [5, 5]}', 0.81)], [("]", 1.0)]]
    pieces, form, canvas = [step[0][0] for step in tokens], trace_format("qwen3-vl"), Canvas((200, 100))
    completion = Completion(0, "".join(pieces), False, (), np.cumsum([0, *map(len, pieces)]), tokens)
    [point] = with_confidences(form.parse(completion.text, canvas).points, completion, form, canvas)
    assert point.confidence == pytest.approx(0.9)
