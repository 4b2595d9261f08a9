import pytest

from pointing import UserError
from tests.data_gen.importers.sources import imported

TABLES = {f"csv/{name}.csv": "x,y\n10,20\n" for name in "abcd"} | {f"images/{name}.png": None for name in "abcd"}
LISTS = {
    "stems": {"train.txt": "a\nb\n", "val.txt": "c\n", "test.txt": "d\n"},
    "windows": {"Train.TXT": "\ufeffC:\\x\\A.PNG\r\n\r\nimages\\b.png", "Valid.txt": '"c.png"', "Test.txt": "d"},
    "in a folder": {"splits/train_list.txt": "name\na\nb", "splits/val_list.txt": "c", "splits/test_list.txt": "d.csv"},
    "trainval": {"trainval.txt": "a\nb\nc", "val.txt": "c", "test.txt": "./images/d.png"},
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
