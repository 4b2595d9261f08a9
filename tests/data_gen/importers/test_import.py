"""What holds whichever format is read: recognition, images, filters, limits and the summary."""

import io
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from data_gen.importers import conversion
from data_gen.importers.commands import format_histogram
from pointing import UserError
from tests.data_gen.importers.sources import coco, imported, picture, write
from tests.samples import command, refusal

BOX = {"bbox": [10, 20, 30, 40]}
PETS = {"pets.csv": "image,x,y,label\na,1,2,cat\na,3,4,cat\na,5,6,dog\nb,7,8,cat\n", "a.png": None, "b.png": None}
# How to store an upright picture so that each EXIF orientation restores it.
STORED = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
STORED |= {7: "TRANSVERSE", 8: "ROTATE_270"}


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def dotted():
    image = Image.new("RGB", (64, 32))
    image.paste("white", (8, 4, 16, 12))
    return image


def assert_on_the_dot(row):
    """As any reader sees the stored file, with no thought for EXIF."""
    [item], image = row.objects, Image.open(io.BytesIO(row.image))
    assert (image.size, image.mode, item.x, item.y) == ((64, 32), "RGB", 12, 8)
    assert image.convert("L").point(lambda value: 255 * (value > 128)).getbbox() == (8, 4, 16, 12)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_points_land_on_the_dot_in_every_exif_orientation(tmp_path, kind):
    for orientation in range(9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        image = dotted().transpose(Image.Transpose[STORED[orientation]]) if orientation > 1 else dotted()
        label = f"0 {12 / 64} {8 / 32} 0.1 0.1"
        write(tmp_path, {f"{orientation}.{kind}": saved(image, kind, exif=exif), f"{orientation}.txt": label})
    rows = imported(tmp_path, {}).splits["train"]
    assert len(rows) == 9
    for row in rows:
        assert_on_the_dot(row)


def test_every_image_mode_shows_the_dot(tmp_path):
    grey = np.asarray(dotted().convert("L"))
    images = {f"{mode}.png": saved(dotted().convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGBA")}
    images["16.png"] = saved(Image.fromarray(grey.astype(np.uint16) * 12 + 300), "PNG")
    images["float.tif"] = saved(Image.fromarray(np.where(grey, 0.5, np.nan).astype(np.float32)), "TIFF")
    images["cmyk.jpg"] = saved(dotted().convert("CMYK"), "JPEG")
    rows = imported(tmp_path, images | {"t.csv": "image,x,y\n" + "".join(f"{name},12,8\n" for name in images)}).rows
    assert len(rows) == len(images)
    for row in rows.values():
        assert_on_the_dot(row)


def test_faulty_images_stop_the_import_or_are_tallied(tmp_path):
    stack = saved(dotted(), "TIFF", save_all=True, append_images=[dotted()])
    table = "image,x,y\ngood,5,5\ngone,5,5\ncut,5,5\noff,500,5\nstack,5,5\n"
    write(tmp_path, {"t.csv": table, "good.png": None, "cut.png": picture()[:90], "off.png": None, "stack.tif": stack})
    with pytest.raises(UserError, match=r"line 3: its image gone is not in .*1 of 5 are missing.*--skip-missing"):
        imported(tmp_path, {})
    with pytest.raises(UserError, match=r"cut\.png cannot be read.*--skip-invalid"):
        imported(tmp_path, {}, skip_missing=True)
    result = imported(tmp_path, {}, skip_missing=True, skip_invalid=True)
    assert list(result.rows) == ["good/objects"]
    reasons = ["missing", "unreadable, or over a limit", "an object is off the image", "a stack of planes"]
    assert result.skipped == {f"images: {reason}": 1 for reason in reasons}


def test_namesakes_are_told_apart_by_folder_or_refused(tmp_path):
    red = picture(color="red")
    write(tmp_path, {"photos/left/a.png": None, "photos/right/a.png": red})
    assert imported(tmp_path, {"x.json": coco(BOX, images=["/old/right/a.png"])}).rows["a/cat"].image == red
    with pytest.raises(UserError, match=r"a\.png could be .*left.* or .*right"):
        imported(tmp_path, {"x.json": coco(BOX)})


def test_a_missing_image_is_not_taken_from_a_neighbouring_dataset(tmp_path):
    files = {"points_may/a.csv": "x,y\n5,5", "points_may/b.png": None, "points_june/a.png": None}
    with pytest.raises(UserError, match="its image a is not in"):
        imported(tmp_path, files, "points_may")


def test_a_wrapping_folder_does_not_pull_everything_into_train(tmp_path):
    files = {"training_data/valid/a.csv": "x,y\n5,5", "training_data/valid/a.png": None}
    assert imported(tmp_path, files).answers == {"val": {"a/objects": 1}}


def test_filters(tmp_path):
    result = imported(tmp_path, PETS, counts="1-2", limit=2)
    assert result.answers == {"train": {"a/cat": 2, "a/dog": 1}}
    assert result.skipped == {"rows: outside --counts": 1, "rows: past --limit": 1}
    assert imported(tmp_path, PETS, labels=["Dog"]).skipped == {"objects: not of --label": 3}


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "MAX_OBJECTS_PER_IMAGE", 2)
    with pytest.raises(UserError, match="line 2 is over the limit of 2 objects"):
        imported(tmp_path, PETS)
    monkeypatch.setattr("pointing.text_files.MAX_TEXT_BYTES", 10)
    with pytest.raises(UserError, match=r"pets\.csv is over the limit of 10 bytes"):
        imported(tmp_path, PETS)


@pytest.mark.parametrize(
    ("extra", "words", "message"),
    [
        ({"x.json": coco(BOX)}, ".", "holds coco and csv annotations; give --format"),
        ({}, ". --format coco", "holds no file that is COCO"),
        ({}, ". --format cocoa", "choose from coco, voc"),
        ({}, "a.png", "cannot tell the format"),
        ({"x.zip": "PK"}, "x.zip", "unpack it"),
        ({}, ". --label cats", "did you mean cat"),
        ({}, ". --counts 9-3", "is not a count"),
        ({}, ". --counts 7", "leaves no rows to write; skipped 4 rows: outside --counts"),
        ({"a.csv": "x,y\n5,5"}, "a.csv --label cat --label dog", "give it one name"),
        ({}, "allenai/pixmo-cont", "no such file or folder (did you mean allenai/pixmo-count?)"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, extra, words, message):
    monkeypatch.chdir(write(tmp_path, PETS | extra))
    assert message in refusal(capsys, command, "import", *words.split(), "--out", "d")
    assert len(list(tmp_path.iterdir())) == len(PETS | extra)


def test_the_command_ends_with_a_summary_and_needs_no_torch(tmp_path):
    write(tmp_path, PETS | {"pets.csv": PETS["pets.csv"] + "gone.png,1,2,cat"})
    script = (
        "import sys; from pointing.cli import main; import data_gen.importers.hub.download\n"
        "main(['import', '.', '--out', 'd', '--skip_missing', '--format', 'CSV']); assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    expected = ["train 2 4 0-2", "cat 3", "dog 1", "0 1 " + "#" * 20, "1 2 " + "#" * 40, "2 1 " + "#" * 20]
    assert set(expected) <= set(lines)
    assert lines[-2:] == ["skipped", "1 images: missing (first: gone.png)"]


@pytest.mark.parametrize("counts", [[0], [7], [0] * 99 + [5], [*range(200), 3000], [1] * 99 + [3000]])
def test_the_histogram_is_short_and_holds_every_row(counts):
    lines = format_histogram(Counter(counts)).splitlines()[1:]
    assert len(lines) <= 18
    assert sum(int(line.split()[1]) for line in lines) == len(counts)


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["bus", "blood_test"], ["train"]),
        (["test_tubes", "urine_test"], ["train"]),
        (["cars_train", "cars_test"], ["train", "test"]),
        (["CarsTraining", "CarsVal"], ["train", "val"]),
        (["train2017", "test_images"], ["train", "test"]),
    ],
)
@pytest.mark.parametrize("table", ["{}/points.csv", "{}.csv"])
def test_a_split_word_among_others_needs_a_twin(tmp_path, capsys, names, splits, table):
    files = {table.format(name): f"image,x,y\n{n}.png,5,5" for n, name in enumerate(names)}
    assert list(imported(tmp_path, files | {"0.png": None, "1.png": None}).splits) == splits
    assert ("is not taken for a split" in capsys.readouterr().err) == (len(splits) == 1)


def test_a_split_of_zeros_is_warned_of(tmp_path, capsys):
    imported(tmp_path, {"train/a.csv": "x,y\n5,5", "test/b.csv": "x,y\n", "train/a.png": None, "test/b.png": None})
    assert "no image of test has an object" in capsys.readouterr().err
