"""Files that other people's tools wrote, against values that were worked out apart from the importers."""

import json
from pathlib import Path

import pytest

from data_gen.importers.image_finder import image_stem
from tests.data_gen.importers.sources import Imported, picture, write

FOLDER = Path(__file__).parents[4] / "shared" / "data" / "annotations"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="no real annotation files in ../shared/data/annotations")


@pytest.mark.parametrize(
    ("path", "format", "missing"),
    [
        ("coco/sahi", "coco", 0),
        ("coco/trees", "coco", 0),
        ("cvat", "cvat", 17),
        ("fsc147", "fsc147", 0),
        ("imagej", "csv", 0),
        ("labelstudio", "label-studio", 0),
        ("napari/dividing.csv", "csv", 0),
        ("napari/non-dividing.csv", "csv", 0),
        ("voc", "voc", 0),
        ("yolo", "yolo", 0),
    ],
)
def test_counts_and_first_centres(tmp_path, path, format, missing):
    files = json.loads((FOLDER / "expected.json").read_text())["files"]
    expected = {
        Path(name or file).name: values
        for file, images in files.items()
        if file.startswith(path)
        for name, values in images.items()
    }
    options = {}
    if any(values["image_file"] for values in expected.values()):
        expected = {name: values for name, values in expected.items() if values["image_file"]}
    else:
        expected = {name.replace(".csv", ".png"): values for name, values in expected.items()}
        blanks = {name: picture(tuple(values["size"] or (256, 256))) for name, values in expected.items()}
        options["images"] = write(tmp_path, blanks)
    result = Imported(FOLDER / path, skip_missing=bool(missing), **options)
    assert (result.format, result.skipped.get("images: missing", 0)) == (format, missing)
    assert {name: row.answer for name, row in result.rows.items() if row.answer} == {
        f"{image_stem(name)}/{label or 'objects'}": count
        for name, values in expected.items()
        for label, count in values["counts"].items()
    }
    for name, values in expected.items():
        first = result.rows[f"{image_stem(name)}/{values['first']['label'] or 'objects'}"].objects[0]
        assert [first.x, first.y] == pytest.approx(values["first"]["xy"], abs=0.011)
