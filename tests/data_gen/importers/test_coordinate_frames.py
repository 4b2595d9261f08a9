"""Microns, EXIF orientations, and images that are cut into parts."""

import io
import os
import sys

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from pointing import UserError
from pointing.images import decode_image
from tests.data_gen.importers.sources import coco, imported, picture


def tiff(**options):
    tifffile.imwrite(file := io.BytesIO(), np.zeros((100, 200), np.uint8), **options)
    return file.getvalue()


HALF_A_MICRON = {
    "imagej": tiff(imagej=True, resolution=(2, 2), metadata={"unit": "micron"}),
    "ome": tiff(ome=True, metadata={"PhysicalSizeX": 500, "PhysicalSizeY": 500, "PhysicalSizeXUnit": "nm"}),
    "centimetres": tiff(resolution=(20_000, 20_000), resolutionunit="CENTIMETER"),
}
RESULTS = " ,Area,X,Y\n1,9,{},20\n"


@pytest.mark.parametrize("image", HALF_A_MICRON)
@pytest.mark.parametrize(
    "header", ["Centroid X \u00b5m\tCentroid Y \u00b5m", "x (um)\ty (um)", "X [microns]\tY [microns]"]
)
def test_a_stated_unit_is_converted_by_the_images_scale(image, header, tmp_path):
    result = imported(tmp_path, {"a.txt": f"{header}\n10\t20".encode("cp1252"), "a.tif": HALF_A_MICRON[image]})
    assert result.points("a/objects") == [(20, 40)]


def test_imagejs_unstated_unit_is_the_images_unless_a_flag_says_otherwise(tmp_path, capsys):
    files = {"a.csv": RESULTS.format(10), "a.tif": HALF_A_MICRON["imagej"]}
    assert imported(tmp_path, files).points("a/objects") == [(20, 40)]
    assert imported(tmp_path, {"a.csv": " ,area,mean,x,y\n1,9,9,10,20"}).points("a/objects") == [(20, 40)]
    assert "0.5 microns a pixel" in capsys.readouterr().err
    assert imported(tmp_path, files, pixel_size=1).points("a/objects") == [(10, 20)]
    # As microns, this point would be off the image.
    assert imported(tmp_path, {"a.csv": RESULTS.format(150)}).points("a/objects") == [(150, 20)]
    assert imported(tmp_path, {"a.csv": RESULTS.format(10), "a.tif": tiff(resolution=(300, 300))}).points(
        "a/objects"
    ) == [(10, 20)]
    assert "microns" not in capsys.readouterr().err


def test_points_that_keep_to_a_corner_of_an_image_with_no_scale_need_the_flag(tmp_path, capsys):
    files = {"a.csv": "x,y\n" + "\n".join(f"{8 * n},{4 * n}" for n in range(1, 13)), "a.png": None}
    with pytest.raises(UserError, match=r"only the top left.*--pixel-size"):
        imported(tmp_path, files)
    assert imported(tmp_path, files, pixel_size=0.5).points("a/objects")[-1] == (192, 96)
    assert "--pixel-size" not in capsys.readouterr().err


def test_a_table_that_fits_in_pixels_and_in_the_images_unit_needs_the_flag(tmp_path):
    with pytest.raises(UserError, match=r"--pixel-size 0\.5 for that unit, or --pixel-size 1"):
        imported(tmp_path, {"a.csv": "x,y\n10,20", "a.tif": HALF_A_MICRON["imagej"]})


def photo_with_a_dot(orientation, is_plain=True):
    """Its dot is at (30, 20) of the stored pixels."""
    image, exif = Image.new("RGB", (200, 100)), Image.Exif()
    image.paste("black" if is_plain else "green", (50, 0, 120, 100))
    image.paste("white", (26, 16, 34, 24))
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file := io.BytesIO(), "JPEG", exif=exif)
    return file.getvalue()


def is_on_the_dot(row):
    return decode_image(row.image).getpixel((row.objects[0].x, row.objects[0].y))[0] > 200


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("labels", [{"a.csv": "x,y\n30,20"}, {"a.txt": "0 0.15 0.2 0.04 0.08"}], ids=["csv", "yolo"])
def test_points_on_stored_pixels_are_seen_on_a_plain_background_or_need_the_flag(orientation, labels, tmp_path):
    assert is_on_the_dot(imported(tmp_path, labels | {"a.jpg": photo_with_a_dot(orientation)}).rows["a/objects"])
    files = {"a.jpg": photo_with_a_dot(orientation, is_plain=False)}
    with pytest.raises(UserError, match="--orientation stored"):
        imported(tmp_path, files)
    assert is_on_the_dot(imported(tmp_path, files, orientation="stored").rows["a/objects"])


@pytest.mark.parametrize(
    "labels",
    [{"x.json": coco({"bbox": [26, 16, 8, 8]}, images=["a.jpg"])}, {"a.csv": "x,y,label\n30,20,cat\n150,5,cat"}],
)
def test_a_declared_size_or_a_point_that_fits_one_way_settles_the_orientation(labels, tmp_path):
    assert is_on_the_dot(imported(tmp_path, labels | {"a.jpg": photo_with_a_dot(6)}).rows["a/cat"])


def test_a_mosaic_is_cut_into_parts_with_each_point_once(tmp_path, monkeypatch):
    monkeypatch.setattr("data_gen.importers.conversion.MAX_STORED_PIXELS", 10_000)
    monkeypatch.setattr("data_gen.importers.mosaics.MAX_PART_SIDE", 60)
    places = [(0, 0), (50, 50), (49.5, 10), (200, 100)]
    rows = imported(tmp_path, {"a.csv": "x,y\n" + "\n".join(f"{x},{y}" for x, y in places), "a.png": None}).rows
    found = {row.image_id: [(item.x, item.y) for item in row.objects] for row in rows.values()}
    assert found == {"a@0,0": [(0, 0), (49.5, 10)], "a@50,50": [(0, 0)], "a@150,50": [(50, 50)]}
    with pytest.raises(UserError, match="off the 200x100 image"):
        imported(tmp_path, {"a.csv": "x,y\n300,5"})


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such a name")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_a_windows_file_name_and_excels_encodings_are_read(encoding, tmp_path):
    files = {
        os.fsdecode(b"caf\xe9.png"): picture(),
        "t.csv": "image\tx\ty\tlabel\ncafé.png\t1\t2\tbébé".encode(encoding),
    }
    assert imported(tmp_path, files).points("café/bébé") == [(1, 2)]
    layers = {os.fsdecode(b"layers/\xe9.csv"): "x,y\n1,2", "layers/b.csv": "x,y\n3,4", "a.png": None}
    assert imported(tmp_path, layers, "layers", images=tmp_path / "a.png").points("a/é") == [(1, 2)]
