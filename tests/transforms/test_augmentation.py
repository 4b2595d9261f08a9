"""Transforms against the pixels: a dot is found where its moved point says, and inside its moved box."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from pointing import Example, SceneObject, UserError
from pointing.transforms import Augmentation, Warp, shrink

SIZE = (211, 157)

augmentations = st.builds(
    Augmentation,
    flips=st.sampled_from(["none", "horizontal", "vertical", "both"]),
    rotation=st.sampled_from([0, 15, 180]),
    zoom=st.sampled_from([0, 0.3]),
    color_jitter=st.sampled_from([0, 0.1]),
) | st.builds(
    Augmentation, flips=st.just("both"), rotation=st.just(180), crop_size=st.just(96), scale=st.floats(0.5, 1.5)
)


def red_square(x, y):
    image = Image.new("RGB", SIZE, (124, 116, 104))
    ImageDraw.Draw(image).rectangle((x - 5, y - 5, x + 4, y + 4), fill="red")
    item = SceneObject(x, y, "squares", (x - 5, y - 5, x + 5, y + 5))
    return Example("a", "a", b"", *SIZE, "counting", "squares", 1, (item,)), image


@given(augmentations, st.integers(10, 200), st.integers(10, 146), st.integers(0, 10**6))
def test_points_and_boxes_move_with_the_pixels(augmentation, x, y, seed):
    example, image = red_square(x, y)
    transform = augmentation.draw(example, np.random.default_rng(seed))
    moved, picture = transform.example(example), transform.image(shrink(image, augmentation.scale))
    assert (picture.size, moved.answer) == (moved.size, len(moved.objects))
    pixels = np.asarray(picture).astype(float)
    redness = (pixels[..., 0] - pixels[..., 1] - 60).clip(min=0)
    centres = np.stack(np.indices(redness.shape)[::-1], axis=-1) + 0.5
    if not moved.objects:
        assert not redness[10:-10, 10:-10][2:-2, 2:-2].any()
        return
    [item] = moved.objects
    lit = centres[redness > 60]
    assert ((lit >= np.array(item.box[:2]) - 1) & (lit <= np.array(item.box[2:]) + 1)).all()
    if min(item.box) > 2 and (np.array(item.box[2:]) < np.array(picture.size) - 2).all():
        found = np.average(centres.reshape(-1, 2), axis=0, weights=redness.ravel())
        assert found.tolist() == pytest.approx([item.x, item.y], abs=0.35)
        assert np.ptp(lit, axis=0).tolist() == pytest.approx(np.subtract(item.box[2:], item.box[:2]).tolist(), abs=5)


def test_a_quarter_turn_and_a_mirror_by_hand():
    item = SceneObject(30, 10, box=(20, 5, 40, 15))
    [turned] = Warp.around((50, 25), (50, 100), degrees=90).objects([item])
    assert (turned.x, turned.y, *turned.box) == pytest.approx((40, 30, 35, 20, 45, 40))
    [mirrored] = Warp.around((50, 25), (100, 50), mirror=(True, False)).objects([item])
    assert (mirrored.x, mirrored.y, *mirrored.box) == (70, 10, 60, 5, 80, 15)


def test_no_augmentation_changes_no_pixel():
    example, image = red_square(50, 60)
    transform = Augmentation().draw(example, np.random.default_rng(0))
    assert transform.image(image).tobytes() == image.tobytes()
    assert transform.example(example).objects == example.objects


def test_a_search_whose_target_is_cut_off_is_answered_false():
    example = replace(red_square(12, 12)[0], answer=True)
    crops = (
        Augmentation(crop_size=32).draw(example, np.random.default_rng(seed)).example(example) for seed in range(40)
    )
    assert {(crop.answer, len(crop.objects)) for crop in crops} == {(True, 1), (False, 0)}


def test_a_count_without_points_can_be_mirrored_but_not_cut():
    example, rng = replace(red_square(50, 60)[0], objects=None, answer=7), np.random.default_rng(0)
    assert Augmentation(flips="both").draw(example, rng).example(example).answer == 7
    with pytest.raises(UserError, match="can cut objects off"):
        Augmentation(rotation=10).draw(example, rng)
