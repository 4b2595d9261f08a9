import pytest

from data_gen.importers import image_finder
from pointing import UserError
from tests.data_gen.importers.sources import coco, cvat, imported, labelme, picture, region, task

BOX, LINE = {"bbox": [10, 20, 30, 40]}, "0 0.5 0.5 0.1 0.1"
XML = (
    "<annotation><filename>{}.png</filename><object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin>"
    "<xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>"
)
POINT = ("cat", "point", [[5, 5]])
RED = picture(color="red")


def listing(*names):
    return {"x.json": coco(*(BOX | {"image_id": n} for n in range(1, len(names) + 1)), images=names)}


def images(names):
    return {f"{name}.png": None for name in names.split()}


# In each, image 1 is there, and image 2 is lost but has a namesake.
LOST = {
    "stated folder": listing("day1/1.png", "day1/2.png") | images("day1/1 day2/2"),
    "another machine's": listing("C:\\x\\Day1\\1.png", "C:\\x\\Day1\\2.png") | images("day1/1 day2/2"),
    "siblings beside": listing("1.png", "2.png") | images("1 small/2"),
    "siblings in images": listing("/old/1.png", "/old/2.png") | images("images/1 small/2"),
    "voc siblings": {"p1/1.xml": XML.format(1), "p1/2.xml": XML.format(2)} | images("p1/1 p2/2"),
    "voc other's folder": {"p1/2.xml": XML.format(2), "p2/1.xml": XML.format(1)} | images("p2/1 p2/2"),
    "voc mirrored": {"xml/p1/2.xml": XML.format(2), "xml/p2/1.xml": XML.format(1)} | images("im/p2/1 im/p2/2"),
    "yolo": {"day1/labels/1.txt": LINE, "day2/labels/2.txt": LINE} | images("day1/images/1 day1/images/2"),
    "yolo mirrored": {"labels/a/1.txt": LINE, "labels/a/2.txt": LINE} | images("images/a/1 images/b/2"),
    "labelme": {f"json/{n}.json": labelme(POINT, imagePath=f"../a/{n}.png") for n in (1, 2)} | images("a/1 b/2"),
    "label studio": {"x.json": [task(region("keypointlabels", x=5, y=5), image=f"/u/{n}.png") for n in (1, 2)]}
    | images("images/1 small/2"),
    "cvat": {f"{n}.xml": cvat('<points label="cat" points="5,5"/>', f"a/{n}.png") for n in (1, 2)} | images("a/1 b/2"),
    "table": {"t.csv": "image,x,y\na/1.png,5,5\nb/1.png,6,6"} | images("a/1 b/3"),
}


@pytest.mark.parametrize("files", LOST.values(), ids=LOST)
def test_a_namesake_does_not_stand_in_for_a_lost_image(tmp_path, files):
    with pytest.raises(UserError, match=r"is not in its own folder, and .*\.png is taken for another"):
        imported(tmp_path, files)
    result = imported(tmp_path, {}, skip_missing=True)
    assert [(row.image_id, row.answer) for row in result.rows.values() if row.answer] == [("1", 1)]
    assert result.skipped["images: missing"] == 1


def test_an_empty_folder_has_lost_its_images(tmp_path):
    (tmp_path / "day1").mkdir()
    with pytest.raises(UserError, match="not in its own folder"):
        imported(tmp_path, listing("day1/1.png") | images("day2/1"))
    assert list(imported(tmp_path, {}, images=tmp_path / "day2").rows) == ["1/cat"]


@pytest.mark.parametrize(
    "files",
    [
        listing("/home/ana/shots/1.png") | {"photos/1.png": RED, "preview.png": None},
        listing("D:\\set\\b\\1.png") | {"a/1.png": None, "b/1.png": RED},
        {"1.json": labelme(POINT, imagePath="/old/images/1.png"), "1.png": RED, "images/9.png": None},
        {"1.txt": LINE, "pictures/1.png": RED, "preview.png": None},
        {"xml/b/1.xml": XML.format(1), "im/a/1.png": None, "im/b/1.png": RED},
        {"b/1.xml": XML.format(1), "b/im/1.png": RED, "previews/b/1.png": None},
    ],
)
def test_images_that_were_moved_are_found(tmp_path, files):
    assert [row.image for row in imported(tmp_path, files).rows.values()] == [RED]


def test_images_sorted_into_folders_are_found_with_a_warning(tmp_path, capsys):
    assert len(imported(tmp_path, listing("/old/1.png", "/old/2.png") | images("cats/1 dogs/2")).rows) == 2
    assert "2.png by name alone" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("annotation", "text", "image"),
    [("v{}/0.txt", LINE, "v{}/0"), ("labels/v{}/0.txt", LINE, "images/v{}/0"), ("v{}/xml/0.xml", XML, "v{}/im/0")],
    ids=["yolo", "yolo mirrored", "voc"],
)
def test_work_grows_in_step_with_the_images_that_share_a_name(tmp_path, monkeypatch, annotation, text, image):
    calls = []
    for name in ("common_prefix_length", "folder_split"):
        real = getattr(image_finder, name)
        monkeypatch.setattr(image_finder, name, lambda *given, real=real: calls.append(1) or real(*given))
    work = []
    for count in (15, 30):
        files = {annotation.format(n): text for n in range(count)}
        files |= {image.format(n) + ".png": None for n in range(count)}
        calls.clear()
        assert len(imported(tmp_path / str(count), files).rows) == count
        work.append(len(calls))
    assert work[1] <= 2.1 * work[0]
