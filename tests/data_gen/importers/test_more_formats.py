"""Boxes, masks, and the formats of microscopy and crowd counting. Each describes the same objects."""

import io
import json
import zipfile

import numpy as np
import pytest
import roifile
import scipy
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_gen.importers.annotations import object_from_mask
from pointing import UserError
from tests.data_gen.importers.sources import coco, imported

PLACES = [(20, 30), (150, 70)]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def mask(values, side, dtype=np.uint8, places=PLACES):
    pixels = np.zeros((100, 200, *np.shape(values[0])), dtype)
    for value, (x, y) in zip(values, places, strict=True):
        pixels[y - side // 2 : y - side // 2 + side, x - side // 2 : x - side // 2 + side] = value
    return png(pixels)


def mat(**variables):
    scipy.io.savemat(file := io.BytesIO(), variables)
    return file.getvalue()


def roi_set(*selections):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, selection in enumerate(selections):
            archive.writestr(f"{number}.roi", selection.tobytes())
    return file.getvalue()


def roi(kind, points, **fields):
    selection = roifile.ImagejRoi.frompoints(points)
    for name, value in ({"roitype": roifile.ROI_TYPE[kind]} | fields).items():
        setattr(selection, name, value)
    return selection


def markers(name="", planes=(1, 1)):
    listed = "".join(
        f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY><MarkerZ>{z}</MarkerZ></Marker>"
        for (x, y), z in zip(PLACES, planes, strict=True)
    )
    kinds = f"<Marker_Type><Type>1</Type>{name}{listed}</Marker_Type><Marker_Type><Type>2</Type></Marker_Type>"
    return f"<CellCounter_Marker_File><Marker_Data>{kinds}</Marker_Data></CellCounter_Marker_File>"


def feature(kind, coordinates, object_type="annotation"):
    properties = {"objectType": object_type, "classification": {"name": "cat"}}
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def square(x, y, half=4):
    return [[x - half, y - half], [x + half, y - half], [x + half, y + half], [x - half, y + half]]


def via(**attributes):
    shapes = [
        {"name": "circle", "cx": 20, "cy": 30, "r": 4},
        {"name": "rect", "x": 146, "y": 66, "width": 8, "height": 8},
    ]
    regions = [{"shape_attributes": shape, "region_attributes": attributes} for shape in shapes]
    return {"a.png99": {"filename": "a.png", "regions": regions}}


SOURCES = {
    "corners": (
        "table",
        {"t.csv": "Cats\nFile;XMin;YMin;XMax;YMax;Label\na.png;15,5;26;24,5;34;cat\n;;;;;\na.png;146;66;154;74;cat"},
    ),
    "sizes": ("table", {"a.csv": " ,BX,BY,Width,Height\n1,16,26,8,8\n2,146,66,8,8"}),
    "ImageJ text": ("table", {"a.txt": " \tArea\tMean\tX\tY\n1\t9\t9\t20\t30\n2\t9\t9\t150\t70"}),
    "dots": ("masks", {"Dots/a.png": mask([255, 255], 1)}),
    "blobs": ("masks", {"a_mask.png": mask([1, 1], 8)}),
    "instances": ("masks", {"labels/a.png": mask([7, 900], 8, np.uint16)}),
    "colours": ("masks", {"masks/a.png": mask([(255, 0, 0), (0, 0, 9)], 8)}),
    "named markers": ("cell-counter", {"CellCounter_a.xml": markers("<Name>cat</Name>")}),
    "old markers": ("cell-counter", {"CellCounter_a.xml": markers()}),
    "ROI set": ("imagej", {"RoiSet.zip": roi_set(roi("POINT", PLACES[:1]), roi("POLYGON", square(150, 70)))}),
    "one ROI": ("imagej", {"a.roi": roi("POINT", PLACES).tobytes()}),
    "ShanghaiTech": ("shanghaitech", {"gt/GT_a.mat": mat(image_info=np.array([[{"location": PLACES, "number": 2}]]))}),
    "UCF-QNRF": ("shanghaitech", {"a_ann.mat": mat(annPoints=PLACES)}),
    "spaces": ("xy", {"a.txt": "20 30\r\n\r\n150  70\r\n", "README.txt": "Heads."}),
    "commas and a title": ("xy", {"a.TXT": "Plate 4\n20, 30\n150,70"}),
    "rows first": ("xy", {"a.txt": "row col\n30,0 20,0\n70,0 150,0".encode("utf-16")}),
    "lists": ("jsonl", {"p.jsonl": json.dumps({"Image": "a.png", "label": "cat", "points": PLACES}) + "\n\n"}),
    "a point a line": (
        "jsonl",
        {"p.jsonl": "\n".join(json.dumps({"file_name": "a", "x": x, "y": y}) for x, y in PLACES)},
    ),
    "annotations": (
        "qupath",
        {"a.geojson": {"type": "FeatureCollection", "features": [feature("MultiPoint", PLACES)]}},
    ),
    "cells in a region": (
        "qupath",
        {
            "a.json": [
                feature("Polygon", [square(90, 50, 45)]),
                *(feature("Polygon", [square(*at)], "cell") for at in PLACES),
            ]
        },
    ),
    "VIA export": ("via", {"via.json": via(kind="cat")}),
    "VIA project": (
        "via",
        {"via.json": {"_via_settings": {}, "_via_img_metadata": via(note="ok", species={"cat": True})}},
    ),
    "DotDotGoose": (
        "dotdotgoose",
        {"s.pnt": {"classes": ["cat"], "points": {"a.png": {"cat": [{"x": x, "y": y} for x, y in PLACES]}}}},
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_format_is_detected_and_gives_the_same_points(name, tmp_path):
    file_format, files = SOURCES[name]
    result = imported(tmp_path, files | {"a.png": None}, labels=["cat"])
    assert (result.format, list(result.rows)) == (file_format, ["a/cat"])
    np.testing.assert_allclose(sorted((item.x, item.y) for item in result.rows["a/cat"].objects), PLACES, atol=0.5)


def test_a_folder_that_imported_before_is_not_made_ambiguous(tmp_path):
    files = SOURCES["corners"][1] | SOURCES["blobs"][1] | {"x.json": coco({"bbox": [1, 1, 2, 2]}), "a.png": None}
    assert imported(tmp_path, files).format == "coco"


def test_the_imagej_format_still_reads_a_results_table(tmp_path):
    assert imported(tmp_path, {"a.csv": " ,X,Y\n1,20,30", "a.png": None}, format="imagej").points("a/objects") == [
        (20, 30)
    ]


def test_touching_instances_are_two_objects_and_recurring_values_are_classes(tmp_path):
    files = {"a.png": None, "masks/a.png": mask([3, 8], 8, places=[(20, 30), (28, 30)])}
    assert imported(tmp_path, files).boxes("a/objects") == [(16, 26, 24, 34), (24, 26, 32, 34)]
    files = {"masks/a.png": mask([1, 1, 2], 8, places=[*PLACES, (90, 50)])}
    assert imported(tmp_path, files).answers == {"train": {"a/class 1": 2, "a/class 2": 1}}


@given(st.lists(st.booleans(), min_size=48, max_size=48).filter(any))
def test_a_masks_point_is_on_it(cells):
    pixels = np.array(cells).reshape(6, 8)
    item = object_from_mask("a", pixels, 0, 0)
    assert pixels[int(item.y), int(item.x)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"masks/a.png": png(np.zeros((50, 50), np.uint8) + np.eye(50, dtype=np.uint8))}, "declares an image of 50x50"),
        ({"masks/a.png": png(255 - np.eye(100, 200, dtype=np.uint8) * 255)}, "background must be 0"),
        ({"a.xml": markers(planes=(1, 2))}, "several planes"),
        ({"a.zip": roi_set(roi("POINT", PLACES, position=1), roi("POINT", PLACES, position=2))}, "several planes"),
        ({"a.roi": b"Iout"}, "cannot be read as ImageJ"),
        ({"a.mat": b"not MATLAB"}, "cannot be read as a MATLAB file"),
        ({"a.mat": mat(annPoints=np.ones((4, 3)))}, "a row of x and y"),
        ({"a.txt": "1 2\n3 4 5\n6 7"}, "line 2"),
        ({"a.txt": "x (m) y (m)\n1 2"}, "in pixels"),
        ({"p.jsonl": '{"image": "a.png", "points": [[1, 2]], "count": 3}'}, "the count 3, but 1 points"),
        ({"a.geojson": {"crs": {}, "features": []}}, "map coordinates"),
        ({"via.json": via(one="a", other="b")}, "could be any of one, other"),
    ],
)
def test_what_would_be_misread_is_refused(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        imported(tmp_path, files | {"a.png": None})


def test_spellings_of_a_label_are_one_label(tmp_path):
    table = "x,y,label\n1,1,cat\n2,2,Cat.\n3,3,\uff43\uff41\uff54"
    assert imported(tmp_path, {"a.csv": table, "a.png": None}).answers == {"train": {"a/cat": 3}}
