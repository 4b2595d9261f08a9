"""Telling a photo that is unlike the training photos."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from pointing import UserError
from pointing.config import validate_as
from pointing.images.appearance import Appearance, describe


def smear(seed, size=(160, 120), color=(200, 90, 110)):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, tuple(rng.integers(215, 235, 3)))
    for x, y in rng.uniform(0, size, (int(rng.integers(30, 50)) * size[0] * size[1] // 19_200, 2)):
        ImageDraw.Draw(image).circle((x, y), 5, fill=color)
    return Image.fromarray((np.asarray(image) + rng.normal(0, 4, (*size[::-1], 3))).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def appearance():
    fitted = Appearance.fit([describe(smear(seed), 1) for seed in range(60)])
    return validate_as(Appearance, fitted.model_dump(mode="json"), "stored")


def test_few_new_photos_of_the_same_kind_are_marked_whatever_their_size(appearance):
    assert sum(bool(appearance.difference(smear(seed), 1)) for seed in range(100, 160)) <= 6
    assert appearance.difference(smear(0, (1500, 900)), 1) is None


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda image: image.filter(ImageFilter.GaussianBlur(2)), "blurred, or enlarged"),
        (lambda image: image.resize((400, 300)), "blurred, or enlarged"),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.7), "darker"),
        (lambda image: Image.merge("RGB", image.split()[::-1]), "other colours"),
        (lambda image: image.resize((1, 1)), ""),
    ],
)
def test_a_changed_photo_is_marked_with_the_reason(appearance, change, reason):
    assert reason in appearance.difference(change(smear(200)), 1)


def test_an_enlarged_photo_is_not_marked_at_the_scale_that_undoes_it():
    appearance = Appearance.fit([describe(smear(seed), 0.4) for seed in range(30)])
    enlarged = smear(99).resize((400, 300))
    assert [bool(appearance.difference(enlarged, scale)) for scale in (0.4, 0.4 / 2.5)] == [True, False]


def test_one_odd_photo_among_ten_does_not_let_everything_pass():
    photos = [*map(smear, range(9)), Image.new("RGB", (160, 120))]
    assert Appearance.fit([describe(photo, 1) for photo in photos]).difference(smear(20, color=(20, 120, 20)), 1)


def test_three_photos_are_too_few_and_damaged_descriptors_are_refused():
    assert Appearance.fit([describe(smear(seed), 1) for seed in range(3)]) is None
    with pytest.raises(UserError, match="descriptors: must hold 15 numbers"):
        validate_as(Appearance, {"limit": 3, "descriptors": "AAAA"}, "pointing.json")
