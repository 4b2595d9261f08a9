import pytest

from pointing import UserError
from tests.data_gen.importers.sources import imported, picture, region, task

DOT = region("keypointlabels", x=25, y=50, width=0.3)


def read(tmp_path, *tasks, **options):
    return imported(tmp_path, {"export.json": list(tasks), "a.png": None}, **options)


def test_a_rotated_box_and_its_plain_twin_share_a_centre(tmp_path):
    """On 1000x500 pixels, a 300x100 box turned a quarter about (200, 100) covers a 100x300 box at (100, 100)."""
    turned = region("rectanglelabels", size=(1000, 500), x=20, y=20, width=30, height=20, rotation=90)
    plain = region("rectanglelabels", size=(1000, 500), x=10, y=20, width=10, height=60, rotation=0)
    result = imported(
        tmp_path, {"export.json": [task(turned, plain)], "a.png": picture((1000, 500))}, keep_repeats=True
    )
    assert result.points("a/cat") == [(150, 250)] * 2
    assert result.boxes("a/cat") == [(100, 100, 200, 400)] * 2


@pytest.mark.parametrize("size", [(200, 100), None])
def test_percentages_are_of_each_side(tmp_path, size):
    polygon = region("polygonlabels", size=size, points=[[10, 10], [50, 10], [10, 30]])
    oval = region("ellipselabels", size=size, x=50, y=50, radiusX=10, radiusY=10)
    result = read(tmp_path, task(polygon, oval, region("keypointlabels", "dog", size=size, x=25, y=50, width=3)))
    assert result.boxes("a/cat") == [(20, 10, 100, 30), (80, 40, 120, 60)]
    assert result.points("a/dog") == [(50, 50)]


def test_a_region_listed_for_several_controls_is_one_object(tmp_path):
    box = {"id": "r", "x": 0, "y": 0, "width": 10, "height": 10}
    results = [region("rectangle", None, **box), region("labels", "dog", **box), region("choices", "blurred", **box)]
    result = read(tmp_path, task(*results, {"type": "relation"}, DOT, region("brushlabels", rle=[1])))
    assert result.answers == {"train": {"a/dog": 1}}
    assert sorted(result.skipped.values()) == [1, 1]


def test_which_annotation_counts(tmp_path):
    def annotation(count, day, **fields):
        return {
            "result": [region("keypointlabels", x=25 * n, y=50) for n in range(count)],
            "updated_at": f"2024-01-0{day}",
        } | fields

    tasks = {
        "latest": [annotation(1, 2), annotation(2, 1), annotation(3, 3, was_cancelled=True)],
        "truth": [annotation(2, 1, ground_truth=True), annotation(1, 2)],
        "empty": [annotation(0, 1)],
        "untouched": [],
    }
    export = [{"data": {"img": f"{name}.png"}, "annotations": done} for name, done in tasks.items()]
    result = imported(tmp_path, {"export.json": export} | {f"{name}.png": None for name in tasks})
    assert result.answers == {"train": {"latest/cat": 1, "truth/cat": 2, "empty/cat": 0}}
    assert result.skipped["tasks: skipped or not yet annotated"] == 1


@pytest.mark.parametrize(
    "address",
    ["/data/upload/3/0a1b2c3d-my%20cat.png", "/data/local-files/?d=pets%5Cmy%20cat.png", "s3://b/my cat.png?sig=a.jpg"],
)
def test_addresses_lead_to_local_files(tmp_path, address):
    result = imported(tmp_path, {"export.json": [task(DOT, image=address)], "images/my cat.png": None})
    assert list(result.rows) == ["my cat/cat"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (task(region("rectanglelabels", size=None, x=1, y=1, width=5, height=5, rotation=9)), "without original_width"),
        (task(region("rectanglelabels", x=1, y=1, width=5)), "task 1, result 1 lacks a coordinate"),
        (task(DOT, DOT | {"item_index": 1}), "more than one image"),
        (task(DOT, region("vectorlabels")), "unknown type 'vectorlabels'"),
        ({"image": "a.png", "annotator": 1, "annotation_id": 1}, "export it as JSON"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_what_cannot_be_trusted_is_refused(tmp_path, entry, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, entry)
