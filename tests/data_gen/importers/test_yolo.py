import pytest

from pointing import UserError
from tests.data_gen.importers.sources import imported

CAT, DOG = "0 0.25 0.5 0.1 0.2\n", "1 0.5 0.5 0.1 0.1\n"
FLAT = {"a.png": None, "classes.txt": "cat\ndog\n"}


@pytest.mark.parametrize(
    "text",
    [
        CAT,
        "\ufeff\r\n0.0\t2.5e-1  .5 0.1 0.2 \r\n\r\n",
        "0 0,25 0,5 0,1 0,2",
        "0 0.2 0.4 0.3 0.45 0.22 0.6",
    ],
    ids=["box", "spacing", "decimal commas", "polygon"],
)
def test_boxes_and_polygons_are_fractions_of_each_side(tmp_path, text):
    result = imported(tmp_path, FLAT | {"a.txt": text})
    assert (result.points("a/cat"), result.boxes("a/cat")) == ([(50, 50)], [(40, 40, 60, 60)])


def test_roboflow_folders(tmp_path):
    files = {
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: [cat, dog]",
        "README.roboflow.txt": "Exported in\n1 2 3 4 5",
        "train/labels/a.txt": CAT + DOG,
        "train/labels/b.txt": "",
        "valid/labels/a.txt": CAT,
    }
    files |= dict.fromkeys(["train/images/a.png", "train/images/b.png", "train/images/c.png", "valid/images/a.png"])
    assert imported(tmp_path, files | {"test/images/z.png": None}, labels=["cat"]).answers == {
        "train": {"train/images/a.png/cat": 1, "b/cat": 0, "c/cat": 0},
        "val": {"valid/images/a.png/cat": 1},
    }
    assert imported(tmp_path, {}, "valid").answers == {"val": {"a/cat": 1}}


def test_ultralytics_settings_place_the_images_and_drop_keypoints(tmp_path):
    settings = (
        "path: /home/x/pets\ntrain: Images/Mon\nval: [images/tue, images/mon]\nkpt_shape: [1, 2]\nnames: {3: cat}"
    )
    files = {f"labels/{day}/{day}.txt": "3 0.25 0.5 0.1 0.2 0.9 0.9" for day in ("mon", "tue", "wed")}
    files |= {f"images/{day}/{day}.png": None for day in ("mon", "tue", "wed")}
    result = imported(tmp_path, files | {"pets.yaml": settings}, "pets.yaml")
    assert result.answers == {"train": {"mon/cat": 1}, "val": {"tue/cat": 1}, "unlisted": {"wed/cat": 1}}
    assert result.points("mon/cat") == [(50, 50)]


def test_darknet_lists(tmp_path):
    files = {"obj.names": "cat\r\ndog\r\n\r\n", "train.txt": "data/obj/a.png\n", "test.txt": "x64\\obj\\b.png\n"}
    result = imported(tmp_path, files | {"obj/a.txt": CAT, "obj/b.txt": DOG, "obj/a.png": None, "obj/b.png": None})
    assert result.answers == {"train": {"a/cat": 1, "a/dog": 0}, "test": {"b/cat": 0, "b/dog": 1}}
    assert result.skipped == {}


def test_each_folder_has_its_own_classes(tmp_path):
    files = {"1/classes.txt": "cat\ndog", "2/classes.txt": "dog\ncat", "1/a.txt": CAT, "2/b.txt": CAT}
    result = imported(tmp_path, files | {"1/a.png": None, "2/b.png": None})
    assert result.answers == {"train": {"a/cat": 1, "a/dog": 0, "b/cat": 0, "b/dog": 1}}


def test_classes_with_no_names(tmp_path):
    assert imported(tmp_path, {"a.png": None, "a.txt": CAT}, labels=["owls"]).answers == {"train": {"a/owls": 1}}
    assert list(imported(tmp_path, {"a.txt": CAT + DOG}).rows) == ["a/class 0", "a/class 1"]


def test_a_mask_does_not_pass_for_a_missing_photo(tmp_path):
    with pytest.raises(UserError, match="its image a is not in"):
        imported(tmp_path, {"labels/a.txt": CAT, "masks/a.png": None})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": CAT + "2 0.5 0.5 0.1 0.1"}, r"a\.txt, line 2: 2 is not the number of a class in"),
        ({"a.txt": CAT + "0 50 50 20 20"}, "50 is not a fraction"),
        ({"a.txt": "0 0.5 0.5 0.1 0.1 0.93"}, "remove confidences"),
        ({"a.txt": "0 0.5 0.5 0.1 0.1 0.4 0.4 2 0.6 0.6 2"}, "2 is not a fraction"),
        ({"a.txt": "0,0.5,0.5,0.1,0.1"}, "with spaces between"),
        ({"a.txt": CAT, "classes.txt": "cat\n\ndog"}, "line 2 is blank"),
        ({"a.txt": CAT, "data.yaml": "names: [dog, cat]"}, "name the classes differently"),
        ({"a.txt": CAT, "data.yaml": "nc: 3\nnames: [cat, dog]"}, "nc: 3, but 2 names"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_what_cannot_be_trusted_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        imported(tmp_path, FLAT | files)


def test_an_image_may_be_named_like_a_note(tmp_path):
    files = {"license_plate_1.txt": CAT, "license_plate_1.png": None, "classes.txt": "cat"}
    notes = {"LICENSE.txt": "MIT", "requirements.txt": "", "readme_2.txt": CAT}
    result = imported(tmp_path, files | notes, skip_missing=True)
    assert (result.answers, result.skipped) == ({"train": {"license_plate_1/cat": 1}}, {"images: missing": 1})


@pytest.mark.parametrize("settings", ["names: [cat]", "names: [cat]\ntrain: images/train\nval: images/val"])
def test_a_split_with_no_label_files_is_tallied(tmp_path, capsys, settings):
    files = {"data.yaml": settings, "labels/train/a.txt": CAT, "images/train/a.png": None, "images/val/b.png": None}
    result = imported(tmp_path, files)
    assert (list(result.rows), result.skipped) == (["a/cat"], {"images: their folder has no label files": 1})
    assert "the val images in" in capsys.readouterr().err
    assert imported(tmp_path, {}, "labels/train").skipped == {}


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("0.9 1", "a tracker's output"),
        ("0.9 17", "a tracker's output"),
        ("0.5 0.5 1 0.52 0.52 1", "kpt_shape"),
        ("0.5 0.5 1.000000 0 0 0.000000", "kpt_shape"),
        ("0.5 0.5 2 0.52 0.52 2", "kpt_shape"),
    ],
)
def test_tracks_and_poses_are_not_polygons(tmp_path, tail, message):
    with pytest.raises(UserError, match=f"line 2.*{message}"):
        imported(tmp_path, FLAT | {"a.txt": f"{CAT}0 0.5 0.5 0.1 0.1 {tail}"})


def test_a_polygon_may_end_on_the_edge(tmp_path):
    result = imported(tmp_path, FLAT | {"a.txt": "0 0.2 0.4 0.4 0.4 0.3 1\n0 0.2 0.4 0.3 0.45 0.22 0.6"})
    assert result.points("a/cat") == [(60, 70), (50, 50)]
