"""Values of a mask that are not objects: a void, the ramps of a blurred edge, and one value for several objects."""

import numpy as np
import pytest
import scipy
from PIL import Image

from pointing import UserError
from tests.data_gen.importers.sources import imported
from tests.data_gen.importers.test_more_formats import png

ROWS, COLUMNS = np.mgrid[:100, :200]


def discs(*values, rim=0, dtype=np.uint8):
    pixels = np.zeros((100, 200), dtype)
    for index, value in enumerate(values):
        distance = np.hypot(COLUMNS - 25 - 45 * index, ROWS - 50)
        pixels[distance < 11], pixels[distance < 9] = rim, value
    return pixels


def counts(tmp_path, *masks, **options):
    files = {f"masks/{n}.png": png(mask) for n, mask in enumerate(masks)}
    result = imported(tmp_path, files | {f"images/{n}.png": None for n in range(len(masks))}, **options)
    return [row.answer for row in result.rows.values()]


@pytest.mark.parametrize(
    ("mask", "meaning"),
    [
        (discs(1, 2, 3, rim=255), None),
        (discs(1, 2, 3, rim=255), "instances"),
        (discs(15, 15, 15, rim=255), "classes"),
        (discs(1, 2, 3, rim=65535, dtype=np.uint16), None),
        (np.where(ROWS > 80, 255, discs(1, 1, 1)).astype(np.uint8), None),
        (discs(85, 170, 255), None),
        (discs(1, 2, 255), None),
    ],
)
def test_a_void_is_no_object_but_an_object_may_be_255(tmp_path, mask, meaning):
    assert counts(tmp_path, mask, mask_values=meaning) == [3]


@pytest.mark.parametrize("meaning", [None, "instances"])
def test_a_binary_mask_among_instance_masks(tmp_path, meaning):
    one_in_two_parts = discs(1) * (abs(COLUMNS - 25) > 1)
    masks = discs(1, 2, 3), discs(1, 1, 1, 1), discs(255, 255), one_in_two_parts
    assert counts(tmp_path, *masks, mask_values=meaning) == [3, 4, 2, 1]


@pytest.mark.parametrize("meaning", [None, "instances"])
@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_a_binary_mask_that_was_resized_with_smoothing(tmp_path, method, meaning):
    originals = (Image.fromarray(discs(255, 255, 255)).resize(size, 0) for size in ((70, 35), (500, 250)))
    masks = [np.array(image.resize((200, 100), Image.Resampling[method])) for image in originals]
    assert counts(tmp_path, *masks, mask_values=meaning) == [3, 3]


def test_blurred_instances_are_refused_and_packed_ones_are_not(tmp_path):
    with pytest.raises(UserError, match="is blurred"):
        counts(tmp_path, scipy.ndimage.gaussian_filter(discs(3, 9, 20), 1))
    packed = (ROWS // 5 * 40 + COLUMNS // 5 + 1).astype(np.uint16)
    assert counts(tmp_path, packed) == [800]
