import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pointing import UserError, images
from pointing.images import ImageReader, decode_image, encode_png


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
    monkeypatch.setattr("pointing.images.files.MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(UserError, match="is 64x64, over the limit of 1,000 pixels"):
        decode_image(whole)


def test_a_phones_jpeg_with_a_second_picture_is_kept_if_upright():
    exif, options = Image.Exif(), {"save_all": True, "append_images": [Image.new("RGB", (4, 2))]}
    upright = saved(Image.new("RGB", (40, 30)), "MPO", **options)
    assert Image.open(io.BytesIO(upright)).format == "MPO"
    assert ImageReader().portable(upright, "") == (upright, (40, 30))
    exif[0x0112] = 6
    data, size = ImageReader().portable(saved(Image.new("RGB", (40, 30)), "MPO", exif=exif, **options), "")
    assert (Image.open(io.BytesIO(data)).format, size) == ("JPEG", (30, 40))


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def spot(background, foreground, dtype, size=(64, 96), noise=0.0):
    """An 8x8 square at the top left."""
    pixels = np.zeros((*size, len(background))) + background
    pixels[:8, :8] = foreground
    return (pixels + np.random.default_rng(0).normal(0, noise, pixels.shape)).astype(dtype)


def colors(data, bands=None):
    """The mean colours of the square and of the background."""
    pixels = np.asarray(ImageReader(bands).read(data))
    return pixels[:8, :8].mean((0, 1)).round().tolist(), pixels[16:, 16:].mean((0, 1)).round().tolist()


@settings(max_examples=25)
@given(
    st.sampled_from([0, 200, 33_000]),
    st.integers(300, 4000),
    st.integers(0, 10),
    st.sampled_from([np.uint16, np.int32, np.float32]),
    st.sampled_from([(64, 96), (500, 700)]),
)
def test_deep_grey_keeps_its_contrast_whatever_its_offset_and_hot_pixels(offset, contrast, hot, dtype, size):
    pixels = spot([offset + 50], [offset + 50 + contrast], dtype, size, noise=5)
    pixels[40, 20 : 20 + hot] = 60_000
    square, background = colors(tiff(pixels[..., 0]))
    assert square[0] > 200 and background[0] < 60


@pytest.mark.parametrize(
    "encode",
    [
        lambda pixels: tiff(pixels, photometric="rgb", compression="lzw"),
        lambda pixels: tiff(pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", tile=(16, 16)),
        lambda pixels: tiff(pixels.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
        imagecodecs.png_encode,
        lambda pixels: imagecodecs.jpeg2k_encode(pixels, reversible=True),
        lambda pixels: b"P6 96 64 65535\n" + pixels.astype(">u2").tobytes(),
    ],
    ids=["interleaved", "planar", "ImageJ channels", "PNG", "JPEG 2000", "PPM"],
)
def test_deep_colour_is_stretched_alike_in_every_band(encode):
    data = encode(spot([0, 400, 0], [4000, 3000, 1000], np.uint16))
    assert colors(data) == ([255, 191, 64], [0, 26, 0])
    assert colors(ImageReader().portable(data)[0]) == colors(data)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [(), (3,)])
def test_a_tiled_tiff_is_read_as_an_untiled_one_is(dtype, bands):
    pixels = np.zeros((70, 50, *bands), dtype)
    pixels[5:20, 10:40], pixels[60:, 41:] = 200, 100
    tiles = (pixels[top : top + 32, left : left + 16] for top in (0, 32, 64) for left in (0, 16, 32, 48))
    sparse = tiff((tile if tile.any() else None for tile in tiles), shape=pixels.shape, dtype=dtype, tile=(32, 16))
    assert decode_image(sparse).tobytes() == decode_image(tiff(pixels)).tobytes()


def test_a_fourth_band_is_alpha_only_if_it_is_a_mask(capsys):
    options = {"photometric": "rgb", "extrasamples": ["unassalpha"]}
    assert colors(tiff(spot([70, 60, 50, 0], [9, 8, 7, 255], np.uint8), **options)) == ([9, 8, 7], [255] * 3)
    assert not capsys.readouterr().err
    infrared = tiff(spot([70, 60, 50, 90], [9, 8, 7, 220], np.uint8), **options)
    assert colors(infrared) == ([9, 8, 7], [70, 60, 50])
    assert "tagged as alpha but is no mask" in capsys.readouterr().err
    assert colors(infrared, (4, 1, 2))[0] == [220, 9, 8]


def test_bands_are_chosen_by_number(capsys):
    data = tiff(spot([1, 2, 3, 4, 5], [10, 20, 30, 40, 50], np.uint8), photometric="minisblack", planarconfig="contig")
    assert (colors(data)[0], colors(data, (5,))[0]) == ([10, 20, 30], [50] * 3)
    assert "5 bands; bands 1,2,3" in capsys.readouterr().err
    with pytest.raises(UserError, match="no band 6"):
        colors(data, (6,))


@pytest.mark.parametrize("noise", [0, 10])
@pytest.mark.parametrize(
    ("background", "foreground", "dtype", "where", "value"),
    [
        (200, 1400, np.uint16, np.s_[12, 40], 65_535),
        (200, 1400, np.uint16, np.s_[:, 12], 50_000),
        (200, 1400, np.uint16, np.s_[12], 50_000),
        (33_000, 37_000, np.uint16, np.s_[12, 40], 0),
        (33_000, 37_000, np.uint16, np.s_[9:15], 0),
        (200, 1400, np.uint16, np.s_[:8, :8], 65_535),
        (200, 1400, np.float32, np.s_[9:15], -10_000),
        (200, 1400, np.float64, np.s_[9:15], np.finfo(np.float64).min),
    ],
    ids=["hot pixel", "hot column", "hot row", "dead pixel", "padding", "saturated object", "no data", "lowest float"],
)
def test_defects_do_not_hide_a_small_object(background, foreground, dtype, where, value, noise):
    pixels = spot([background], [foreground], dtype, (300, 400), noise)
    pixels[where] = value
    square, rest = colors(tiff(pixels[..., 0]))
    assert square[0] > 200 and rest[0] < 40


@pytest.mark.parametrize("noise", [0, 5])
def test_a_sparse_object_keeps_its_colour(noise):
    square, _ = colors(tiff(spot([100, 300, 100], [4100, 3100, 1100], np.uint16, (300, 400), noise)))
    assert square == pytest.approx([255, 191, 64], abs=2)


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "miniswhite", "byteorder": ">"},
        {"photometric": "palette", "colormap": np.zeros((3, 65_536), np.uint16)},
    ],
)
def test_deep_grey_with_a_lookup_table_is_read_by_its_values(options):
    assert colors(tiff(spot([200], [1400], np.uint16)[..., 0], **options)) == ([255] * 3, [0] * 3)


def test_a_pngs_alpha_that_is_no_mask_gets_a_warning_that_bands_settle(capsys):
    data = saved(Image.fromarray(spot([0, 0, 0, 51], [9, 8, 7, 220], np.uint8)))
    assert colors(data)[1] == [204] * 3
    assert "set --bands 1,2,3" in capsys.readouterr().err
    assert colors(data, (4, 1, 2)) == ([220, 9, 8], [51, 0, 0])
    assert colors(saved(Image.new("RGBA", (32, 32), "red")), (4, 1, 2))[0] == [255, 0, 0]
    assert "--bands does not apply" in capsys.readouterr().err


def test_bands_that_were_saved_as_pages():
    pixels = spot([1, 2, 3, 4, 5], [10, 20, 30, 40, 50], np.uint8)
    assert colors(tiff(pixels)) == ([10, 20, 30], [1, 2, 3])
    pages = tiff(pixels.transpose(2, 0, 1), metadata=None)
    assert colors(pages, (5, 3, 1))[0] == [50, 30, 10]
    with pytest.raises(UserError, match="choose them with --bands"):
        colors(pages)
    with pytest.raises(UserError, match="is a stack"):
        colors(tiff(pixels.transpose(2, 0, 1), imagej=True, metadata={"axes": "ZYX"}), (1,))


def test_a_portrait_photo_stays_a_jpeg_of_about_its_size():
    exif, photo = Image.Exif(), Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).convert("RGB")
    exif[0x0112] = 6
    original = saved(photo, "JPEG", exif=exif, quality=85)
    stored, size = ImageReader().portable(original)
    assert size == Image.open(io.BytesIO(stored)).size == (480, 640)
    assert len(stored) < 1.2 * len(original)
    assert np.abs(np.asarray(decode_image(stored), int) - decode_image(original)).mean() < 0.5


def test_a_heic_photo_is_turned_upright_once():
    pillow_heif.register_heif_opener()
    exif, photo = Image.Exif(), Image.fromarray(spot([0, 0, 0], [255, 255, 255], np.uint8))
    exif[0x0112] = 6
    stored, size = ImageReader().portable(saved(photo, "HEIF", exif=exif.tobytes()))
    assert size == (64, 96)
    assert decode_image(stored).convert("L").point(lambda value: 255 * (value > 128)).getbbox() == (56, 0, 64, 8)


def test_our_limit_replaces_pillows(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode_image(saved(Image.new("RGB", (64, 64)))).size == (64, 64)
    assert decode_image(saved(Image.new("P", (64, 64)), "TIFF", compression="tiff_lzw")).size == (64, 64)
    assert Image.MAX_IMAGE_PIXELS == 100
