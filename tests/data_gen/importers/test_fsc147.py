import pytest

from pointing import UserError
from tests.data_gen.importers.sources import imported

FILES = {
    "annotation_FSC147_384.json": {
        "2.png": {"H": 600, "W": 1200, "ratio_h": 1 / 6, "ratio_w": 1 / 6, "points": [[10, 20], [200.4, 40]]},
        "3.png": {"points": [[5, 6]]},
    },
    "ImageClasses_FSC147.txt": '"2.PNG"\t"sea shells"\tchecked\r\n3.png hot air balloons\r\n',
    "Train_Test_Val_FSC_147.json": {"test": ["3.png"], "test_coco": ["3.png"], "train": ["2.png"], "val": []},
    "images_384_VarV2/2.png": None,
    "images_384_VarV2/3.png": None,
}


def test_classes_and_splits_and_no_rows_about_unmarked_classes(tmp_path):
    result = imported(tmp_path, FILES)
    assert result.answers == {"train": {"2/sea shells": 2}, "test": {"3/hot air balloons": 1}}
    assert result.points("2/sea shells") == [(10, 20), (200, 40)]
    assert result.skipped == {}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"ImageClasses_FSC147.txt": "2.png\tshells"}, r"3\.png is not in the ImageClasses"),
        ({"Train_Test_Val_FSC_147.json": {"train": ["2.png"], "val": ["2.png"]}}, "in both train and val"),
    ],
)
def test_side_files_that_disagree_are_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        imported(tmp_path, FILES | files)
