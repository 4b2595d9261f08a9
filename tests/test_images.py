import io

import numpy as np
import pytest
from PIL import Image

from pointing import UserError, images
from pointing.images import decode_image, encode_png


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("orientation", "dot"),
    [
        (0, (1, 0)),
        (1, (1, 0)),
        (2, (4, 0)),
        (3, (4, 3)),
        (4, (1, 3)),
        (5, (0, 1)),
        (6, (3, 1)),
        (7, (3, 4)),
        (8, (0, 4)),
    ],
)
def test_exif_orientation_is_applied(orientation, dot):
    image, exif = Image.new("RGB", (6, 4)), Image.Exif()
    image.putpixel((1, 0), (255, 0, 0))
    exif[0x0112] = orientation
    assert decode_image(saved(image, exif=exif)).getbbox()[:2] == dot
    assert images.verified_size(saved(image, "JPEG", exif=exif), "") == ((4, 6) if orientation > 4 else (6, 4))


def test_deep_and_transparent_images_keep_what_they_show():
    deep = Image.fromarray(np.array([[0, 1000, 4000]], dtype=np.uint16))
    assert np.asarray(decode_image(saved(deep)))[0, :, 0].tolist() == [0, 64, 255]
    assert decode_image(saved(Image.new("RGBA", (1, 1), (0, 0, 0, 0)))).getpixel((0, 0)) == (255, 255, 255)
    assert decode_image(saved(Image.new("RGB", (1, 1), "red").convert("P"))).getpixel((0, 0)) == (255, 0, 0)


def test_our_png_is_lossless():
    pixels = np.random.default_rng(0).integers(256, size=(7, 13, 3), dtype=np.uint8)
    data = encode_png(Image.fromarray(pixels))
    Image.open(io.BytesIO(data)).verify()
    assert np.array_equal(Image.open(io.BytesIO(data)), pixels)


def test_bad_files_are_named(monkeypatch):
    whole = saved(Image.effect_noise((64, 64), 50).convert("RGB"), "JPEG")
    with pytest.raises(UserError, match="cat is not an image"):
        decode_image(b"<html>", "cat")
    with pytest.raises(UserError, match="cat cannot be read"):
        decode_image(whole[:1000], "cat")
    with pytest.raises(UserError, match="cat is PostScript"):
        decode_image(saved(Image.new("RGB", (2, 2)), "EPS"), "cat")
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(UserError, match="over the limit"):
        decode_image(whole)


def test_a_phones_jpeg_with_a_second_picture_is_kept_if_upright():
    exif, options = Image.Exif(), {"save_all": True, "append_images": [Image.new("RGB", (4, 2))]}
    upright = saved(Image.new("RGB", (40, 30)), "MPO", **options)
    assert Image.open(io.BytesIO(upright)).format == "MPO"
    assert images.portable_image(upright, "") == (upright, (40, 30))
    exif[0x0112] = 6
    data, size = images.portable_image(saved(Image.new("RGB", (40, 30)), "MPO", exif=exif, **options), "")
    assert (data[1:4], size) == (b"PNG", (30, 40))
