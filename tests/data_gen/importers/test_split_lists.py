import pytest

from pointing import UserError
from tests.data_gen.importers.sources import imported

TABLES = {f"csv/{name}.csv": "x,y\n10,20\n" for name in "abcd"} | {f"images/{name}.png": None for name in "abcd"}
LISTS = {
    "stems": {"train.txt": "a\nb\n", "val.txt": "c\n", "test.txt": "d\n"},
    "windows": {"Train.TXT": "\ufeffC:\\x\\A.PNG\r\n\r\nimages\\b.png", "Valid.txt": '"c.png"', "Test.txt": "d"},
    "in a folder": {"splits/train_list.txt": "name\na\nb", "splits/val_list.txt": "c", "splits/test_list.txt": "d.csv"},
    "trainval": {"trainval.txt": "a\nb\nc", "val.txt": "c", "test.txt": "./images/d.png"},
    "compound names": {"cells_train.txt": "a\nb", "cells_val.txt": "c", "test2017.txt": "d"},
    "further columns": {
        "train.txt": "a 1 1\nb 0 -1",
        "val.lst": "images/c.png csv/c.csv",
        "test.csv": ",file\n0,d.png",
    },
    "in a subfolder": {"ImageSets/Main/val.txt": "c", "ImageSets/Main/test.txt": "d"},
    "beside the tables": {"csv/val.txt": "c", "csv/test.txt": "d"},
    "JSON": {"splits.json": {"train": ["a", "b"], "Valid": ["c.png"], "test": ["d"], "seed": 1}},
    "a table": {"split.csv": "set;image\ntrain;a\ntrain;b\nval;c\ntest;d.png"},
    "held-out lists only": {"val.txt": "c", "test.txt": "d"},
}


def images_by_split(result):
    return {split: [row.image_id for row in rows] for split, rows in result.splits.items()}


@pytest.mark.parametrize("lists", LISTS.values(), ids=LISTS)
def test_lists_beside_tables_give_the_splits(tmp_path, lists):
    assert images_by_split(imported(tmp_path, TABLES | lists)) == {"train": ["a", "b"], "val": ["c"], "test": ["d"]}


def test_an_image_that_no_list_names_is_not_trained_on(tmp_path):
    result = imported(tmp_path, TABLES | {"train.txt": "a\nb", "test.txt": "d"})
    assert images_by_split(result) == {"train": ["a", "b"], "test": ["d"], "unlisted": ["c"]}


def test_an_image_in_two_lists_is_refused(tmp_path):
    with pytest.raises(UserError, match="a is also in the train split"):
        imported(tmp_path, TABLES | {"train.txt": "a\nb", "test.txt": "a"})


def test_namesakes_need_their_folders(tmp_path):
    files = {f"{day}/a.{kind}": text for day in ("mon", "tue") for kind, text in [("csv", "x,y\n1,2"), ("png", None)]}
    result = imported(tmp_path / "one", files | {"train.txt": "mon/a.png", "test.txt": "tue/a.png"})
    assert images_by_split(result) == {"train": ["mon/a.png"], "test": ["tue/a.png"]}
    with pytest.raises(UserError, match="write its folder too"):
        imported(tmp_path / "two", files | {"train.txt": "a.png"})


def test_a_list_holds_images_out_of_a_folder_called_train(tmp_path):
    files = {f"train/{name}": content for name, content in TABLES.items()} | {"val.txt": "c", "test.txt": "d"}
    assert images_by_split(imported(tmp_path, files)) == {"train": ["a", "b"], "val": ["c"], "test": ["d"]}
    # This list is of the folder of test images, which have no labels.
    assert images_by_split(imported(tmp_path, {"test/d.png": None})) == {"train": ["a", "b", "d"], "val": ["c"]}


def test_the_lists_of_several_folds_draw_a_warning(tmp_path, capsys):
    result = imported(tmp_path, TABLES | {"fold1_test.txt": "a", "fold2_test.txt": "b"})
    assert list(result.splits) == ["train"]
    assert "several sets of split lists" in capsys.readouterr().err


def test_a_listed_name_may_be_spelt_otherwise_on_disk(tmp_path):
    files = {"e\u0301 1.png": None, "e\u0301 1.csv": "x,y\n1,2", "test.txt": "\u00c9 1".encode("cp1252")}
    assert list(imported(tmp_path, files).splits) == ["test"]
