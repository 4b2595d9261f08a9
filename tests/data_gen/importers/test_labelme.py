import base64
import io

import pytest
from PIL import Image

from pointing import UserError
from tests.data_gen.importers.sources import imported, labelme, picture

DOT = ("cat", "point", [[5, 6]])


def test_each_kind_of_shape(tmp_path):
    document = labelme(
        ("cat", "rectangle", [[40, 60], [10, 20]]),
        ("cat", "circle", [[50, 50], [53, 54]]),
        ("cat", None, [[0, 0], [100, 0], [0, 10]]),
        ("__ignore__", "polygon", [[0, 0], [9, 0], [0, 9]]),
        ("dog", "point", [[5, 6]]),
    )
    result = imported(tmp_path, {"a.json": document, "a.png": None, "settings.json": {"theme": "dark"}})
    assert result.boxes("a/cat") == [(10, 20, 40, 60), (45, 45, 55, 55), (0, 0, 100, 10)]
    assert result.points("a/dog") == [(5, 6)]
    assert result.skipped == {"shapes: labelled __ignore__": 1, "files: not LabelMe JSON": 1}


def test_a_group_is_one_object_but_its_points_are_not(tmp_path):
    halves = [("sofa", "polygon", [[x, 10], [x + 10, 10], [x, 30]], 0) for x in (0, 90)]
    document = labelme(*halves, ("eye", "point", [[1, 2]], 0), ("eye", "point", [[3, 4]], 0))
    result = imported(tmp_path, {"a.json": document, "a.png": None})
    assert (result.boxes("a/sofa"), result.points("a/eye")) == ([(0, 10, 100, 30)], [(1, 2), (3, 4)])


def test_a_masks_point_is_on_the_mask(tmp_path):
    mask = Image.new("L", (31, 31), 1)
    mask.paste(0, (5, 0, 31, 31))
    mask.save(file := io.BytesIO(), "PNG")
    document = labelme(("cat", "mask", [[40, 10], [70, 40]]))
    document["shapes"][0]["mask"] = base64.b64encode(file.getvalue()).decode()
    [item] = imported(tmp_path, {"a.json": document, "a.png": None}).rows["a/cat"].objects
    assert (item.x, item.box) == (42.5, (40, 10, 70, 40))


def test_where_the_image_comes_from(tmp_path):
    red, blue, green = (picture(color=color) for color in ("red", "blue", "green"))
    files = {
        "labels/renamed.json": labelme(DOT),
        "images/renamed.png": red,
        "labels/other.json": labelme(DOT, imagePath="..\\images\\a.png"),
        "images/a.png": blue,
        "labels/inside.json": labelme(DOT, imagePath="gone.png", imageData=base64.b64encode(green).decode()),
    }
    images = {row.image_id: row.image for row in imported(tmp_path, files, "labels").rows.values()}
    assert images == {"renamed": red, "other": blue, "inside": green}


def test_an_annotation_cannot_reach_outside_the_folder(tmp_path):
    for name in ("../private.png", str(tmp_path / "private.png")):
        with pytest.raises(UserError, match=r"private\.png is not in"):
            imported(tmp_path, {"set/x.json": labelme(DOT, imagePath=name), "private.png": None}, "set")


@pytest.mark.parametrize(
    ("shape", "message"),
    [(("cat", "blob", [[1, 2]]), "unknown shape_type"), (("cat", "circle", [[1, 2]]), "circle with 1 points")],
)
def test_unknown_shapes_are_refused(tmp_path, shape, message):
    with pytest.raises(UserError, match=f"shapes.1 .*{message}"):
        imported(tmp_path, {"a.json": labelme(DOT, shape), "a.png": None})
