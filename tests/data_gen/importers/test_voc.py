import pytest
from PIL import Image

from data_gen import import_dataset
from pointing import SceneObject, UserError
from tests.data_gen.importers.sources import imported, picture


def xml(*objects, size=(40, 30), name="other.jpg"):
    boxes = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for label, left, top, right, bottom in objects
    )
    header = f"<filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n{header}\n{boxes}</annotation>\n"


CAT, KITTEN, DOG = ("cat", 2, 4, 10, 20), ("cat", 30, 4, 36, 10), ("dog", 20, 10, 31, 20)


def voc(root, annotations, lists=None):
    files = {f"Annotations/{name}.xml": text for name, text in annotations.items()}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in (lists or {}).items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    (root / "JPEGImages").mkdir()
    for name in annotations:
        Image.new("RGB", (40, 30)).save(root / "JPEGImages" / f"{name}.JPG", comment=name)
    return root


def answers(dataset):
    return {split: {row.id: row.answer for row in dataset.examples(split)} for split in dataset.splits}


def test_rows_splits_and_zero_counts(tmp_path):
    lists = {"train": "\ufeffa\r\n\r\n", "trainval": "a\nb\nc\n", "val": " b.jpg \n", "cat_train": "a 1\n"}
    root = voc(
        tmp_path / "v", {"a": xml(CAT, DOG, KITTEN), "b": xml(), "c": xml(("Dog", 1, 1, 5, 5)), "d": xml(CAT)}, lists
    )
    assert answers(import_dataset(root, tmp_path / "d")) == {
        "train": {"a/cat": 2, "a/dog": 1, "c/cat": 0, "c/dog": 1},
        "val": {"b/cat": 0, "b/dog": 0},
        "unlisted": {"d/cat": 1, "d/dog": 0},
    }
    assert answers(import_dataset(root, tmp_path / "dogs", labels=["DOG"]))["train"] == {"a/dog": 1, "c/dog": 1}


@pytest.mark.parametrize(
    "text",
    [
        xml(CAT),
        xml(("\n cat ", " 2.0", "4e0", 10, 20)).replace("\n", "\r\n"),
        xml(("cat", 10, 20, 2, 4)),
        xml(CAT, size=(0, 0)),
        xml(CAT).replace("xmin", "Xmin").replace("<annotation>", '<annotation xmlns="urn:voc">'),
        xml(CAT).replace("</object>", "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part></object>"),
        xml(CAT).encode("utf-8-sig"),
        xml(CAT).encode("utf-16"),
    ],
    ids=["plain", "spaced", "corners swapped", "no size", "case and namespace", "parts", "bom", "utf-16"],
)
def test_ordinary_variants_read_alike(tmp_path, text):
    [row] = import_dataset(voc(tmp_path / "v", {"a": text}), tmp_path / "d").examples("train")
    assert (row.size, row.objects) == ((40, 30), (SceneObject(6, 12, "cat", (2, 4, 10, 20)),))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (xml(("cat", "2,5", 4, 10, 20)), r"a\.xml, object 1: <bndbox/xmin> is '2,5'"),
        (xml(CAT, ("cat", "nan", 4, 10, 20)), "object 2"),
        (xml(("", 2, 4, 10, 20)), "has no <name>"),
        (xml(CAT, size=(80, 60)), "declares an image of 80x60, but a.JPG is 40x30"),
        (xml(("cat", 100, 4, 120, 20)), "off the 40x30 image"),
        (xml(("cat", 0.1, 0.2, 0.5, 0.6)), "pixels are expected"),
        (xml(CAT)[:-9], "not valid XML"),
        (xml(CAT).replace("<object>", "<all><object>").replace("</object>", "</object></all>"), "not directly inside"),
    ],
    ids=lambda value: value[-25:],
)
def test_what_cannot_be_trusted_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        import_dataset(voc(tmp_path / "v", {"a": text}), tmp_path / "d")
    assert not (tmp_path / "d").exists()


def test_missing_images_and_leaking_splits_are_refused(tmp_path):
    root = voc(tmp_path / "v", {"a": xml(CAT)}, {"train": "a", "test": "a"})
    with pytest.raises(UserError, match="a is also in the train split"):
        import_dataset(root, tmp_path / "d")
    (root / "ImageSets" / "Main" / "test.txt").unlink()
    (root / "JPEGImages" / "a.JPG").unlink()
    with pytest.raises(UserError, match=r"its image other\.jpg is not in"):
        import_dataset(root, tmp_path / "d")


def test_zero_count_rows_are_bounded(tmp_path):
    root = voc(tmp_path / "v", {f"i{n}": xml((f"kind {n}", 2, 4, 10, 20)) for n in range(20)})
    assert import_dataset(root, tmp_path / "d").rows("train") == 20 * (1 + 3)


def test_bccd(bccd, tmp_path):
    dataset = import_dataset(bccd, tmp_path / "d", keep_repeats=True)
    assert {name: split.images for name, split in dataset.card.splits.items()} == {"train": 205, "val": 87, "test": 72}
    rows = {row.id: row for split in dataset.splits for row in dataset.examples(split, images=False)}
    totals = {
        label: sum(row.answer for row in rows.values() if row.query == label) for label in ("RBC", "WBC", "Platelets")
    }
    assert totals == {"RBC": 4155, "WBC": 372, "Platelets": 361}
    [cell] = rows["BloodImage_00000/WBC"].objects
    assert (cell.x, cell.y) == (375.5, 276.5)


def test_split_folders(tmp_path):
    files = {"train/a.xml": xml(CAT), "valid/a.xml": xml(CAT, KITTEN), "test/Annotations/b.xml": xml()}
    files |= {
        name: picture((40, 30), kind="JPEG", comment=name)
        for name in ("train/a.png", "valid/a.png", "test/images/b.png")
    }
    assert imported(tmp_path, files).answers == {
        "train": {"train/a.png/cat": 1},
        "val": {"valid/a.png/cat": 2},
        "test": {"b/cat": 0},
    }
