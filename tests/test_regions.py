"""Partly labelled photos: red dots are labelled, and blue ones, outside the region, are not."""

import json
from dataclasses import replace

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage

import pointing
from pointing import Canvas, Dataset, Example, Point, Pointer, Region, Reply, SceneObject, Trace, UserError
from pointing.dataset import write_dataset
from pointing.dataset.rows import to_row
from pointing.images import decode_image, encode_png
from pointing.scoring import count_reward, format_reward, point_f1_reward
from pointing.scoring.baseline import MeanCount
from pointing.scoring.matching import HitRule
from pointing.scoring.threshold import choose_threshold
from pointing.traces import trace_format
from pointing.training.data.sources import StoredSource, write_store
from pointing.transforms import Augmentation, CropSettings
from tests.samples import command, read_lines

SIZE = 400, 200
DOTS = [(x, y) for x in range(10, 400, 20) for y in range(10, 200, 20)]
REGION = Region([(200, 100, 400, 200), (0, 0, 40, 40)], [(300, 140, 340, 160)])
LABELLED = [(x, y) for x, y in DOTS if (x > 200 and y > 100 and (y != 150 or x not in (310, 330))) or max(x, y) < 40]
NUMBERED = trace_format("numbered")


def photo(name="a"):
    image = Image.new("RGB", SIZE, "white")
    for dot in DOTS:
        ImageDraw.Draw(image).circle(dot, 4, fill="red" if dot in LABELLED else "blue")
    objects = tuple(SceneObject(x, y, "dots") for x, y in LABELLED)
    return Example(name, name, encode_png(image), *SIZE, "counting", "dots", 52, objects, region=REGION)


def dots_in(image, channel):
    pixels = np.asarray(image).astype(int)
    is_dot = pixels[..., channel] - pixels[..., 1] > 100
    blobs, count = ndimage.label(is_dot)
    return [(x + 0.5, y + 0.5) for y, x in ndimage.center_of_mass(is_dot, blobs, range(1, count + 1))]


def text_of(places):
    return NUMBERED.render(Trace(tuple(Point(*place) for place in places), len(places)), Canvas(SIZE))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("regions") / "data", {"train": [photo()], "test": [photo("b")]})


spans = st.lists(st.integers(-2, 12), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.lists(st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), spans, spans), max_size=4)


@given(st.none() | boxes, boxes)
def test_a_region_agrees_with_its_bitmap(complete, ignored):
    pixels = np.full((8, 10), complete is None)
    for value, group in ((True, complete or ()), (False, ignored)):
        for left, top, right, bottom in np.clip(group, 0, None):
            pixels[top:bottom, left:right] = value
    region = Region(complete, ignored)
    assert region.share((10, 8)) == pytest.approx(pixels.mean())
    assert [[region.contains(x + 0.5, y + 0.5) for x in range(10)] for y in range(8)] == pixels.tolist()


def test_a_region_is_stored_and_hashed_and_its_column_is_optional(dataset, tmp_path):
    assert list(dataset.examples("train")) == [photo()]
    whole = [replace(photo(name), region=None) for name in "ab"]
    older = write_dataset(tmp_path / "older", {"train": whole[:1], "test": whole[1:]})
    assert older.card.content_hash != dataset.card.content_hash
    table = pq.read_table(shard := older.folder / "data" / "train-00000.parquet")
    pq.write_table(table.drop_columns("region"), shard)
    assert list(Dataset(older.folder).examples("train")) == whole[:1]
    pq.write_table(table.rename_columns({"region": "regiom"}), shard)
    with pytest.raises(UserError, match="damaged"):
        Dataset(older.folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"region": Region([(0, 0, 40, 40)])}, r"\(210, 110\) is outside the region"),
        ({"region": Region(None, [(9, 9, 5, 5)])}, r"is not \(left, top"),
        ({"region": Region([]), "objects": (), "answer": 0}, "leaves nothing"),
        ({"objects": None}, "a point on each"),
    ],
)
def test_a_region_that_contradicts_its_row_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        write_dataset(tmp_path / "data", {"train": [replace(photo(), **changes)]})


@pytest.mark.parametrize("crops", [None, CropSettings(scale=0.8, crop_size=16, object_sizes={})])
def test_training_sees_every_labelled_dot_and_no_other(tmp_path, crops):
    whole = replace(photo(), id="whole", query="squares", answer=0, objects=(), region=None)
    write_store(tmp_path / "store", [photo(), whole], crops)
    source = StoredSource(tmp_path / "store")
    items = [source[index] for index in range(len(source))]
    assert any(dots_in(item.load_image(), 2) for item in items if item.example.query == "squares")
    items = [item for item in items if item.example.query == "dots"]
    assert sum(item.example.answer for item in items) == 52
    if crops:
        assert sum(np.prod(item.example.size) for item in items) == 200 * 100 + 40 * 40
    augmentation, rng = Augmentation("both", 180, 0.2, crop_size=crops and 64), np.random.default_rng(0)
    for item in items * 5:
        transform = augmentation.draw(item.example, rng)
        image, example = transform.image(item.load_image()), transform.example(item.example)
        assert not dots_in(image, 2)
        places = [(it.x, it.y) for it in example.objects if 1 < it.x < image.width - 1 and 1 < it.y < image.height - 1]
        assert all(image.getpixel(place)[1] < 100 for place in places)
    source.close()


@pytest.mark.parametrize("trace", ["numbered", "direct"])
def test_a_model_that_finds_every_dot_is_right(dataset, pretrained, tmp_path, monkeypatch, trace, capsys):
    def stream(self, questions, *_):
        for key, image, *_ in questions:
            found = dots_in(image, 0) + dots_in(image, 2)
            points = tuple(Point(*place, confidence=0.9) for place in found if trace == "numbered")
            yield key, Reply(text_of(found) if points else f"[{len(found)}]", "ok", len(found), points)

    monkeypatch.setattr(Pointer, "stream", stream)
    [entry] = pointing.evaluate(pretrained, dataset, trace=trace, out=tmp_path / "out").entries
    assert (entry["accuracy"], entry["f1"]) == (1, 1 if trace == "numbered" else None)
    [line] = read_lines(tmp_path / "out" / "predictions.jsonl")
    assert (line["answer"], line["correct"]) == (52, True)
    assert "1 of the 1 examples of test are partly labelled" in (tmp_path / "out" / "report.html").read_text()
    command("score", tmp_path / "out", dataset.folder, "--out", tmp_path / "again")
    assert read_lines(tmp_path / "again" / "predictions.jsonl") == [line]
    assert "cannot be limited" not in capsys.readouterr().err


def test_mistakes_count_only_inside_the_region():
    scores = pointing.score([text_of([*DOTS[2:], (220, 120), (100, 100), (320, 150)])], [photo()])
    assert (scores["precision"], scores["recall"], scores["mean_absolute_error"]) == (50 / 51, 50 / 52, 1)


def test_a_count_of_an_unknown_view_is_not_scored_in_silence(dataset, tmp_path, capsys):
    pointing.score([Reply("200", "ok", 200)], [photo()])
    assert "cannot be limited" in capsys.readouterr().err
    (tmp_path / "replies.jsonl").write_text(json.dumps({"id": "b", "text": "[200]"}))
    command("score", tmp_path / "replies.jsonl", dataset.folder, "--trace", "direct", "--out", tmp_path / "out")
    assert "cannot be limited" in capsys.readouterr().err


def test_unlabelled_dots_do_not_raise_the_threshold():
    points = [Point(*dot, confidence=0.5 if dot in LABELLED else 0.6) for dot in DOTS]
    assert choose_threshold([(photo(), points)], HitRule()) == 0.25


def test_the_mean_count_goes_by_area():
    half = replace(photo(), region=Region([(0, 0, 200, 200)]), objects=None, answer=10)
    whole = replace(half, region=None, answer=50)
    assert [MeanCount([half, whole]).reply(row).answer for row in (half, whole)] == [20, 40]


def test_rewards_leave_out_points_outside_the_region():
    replies = [text_of(DOTS), text_of([*DOTS, (220, 120)])]
    columns = {name: [value] * 2 for name, value in to_row(photo()).items()}
    assert point_f1_reward(replies, **columns) == [1, 104 / 105]
    assert count_reward(replies, **columns) == [1, 0.5]
    assert format_reward([text_of(DOTS), text_of([*DOTS, (110, 110)])], **columns) == [1, 0]


def test_an_exported_image_shows_what_its_answer_counts(dataset, tmp_path):
    command("export", dataset.folder, "--out", tmp_path / "out", "--split", "train")
    [row] = datasets.Dataset.from_parquet(str(tmp_path / "out" / "data" / "train.parquet"), cache_dir=str(tmp_path))
    [file] = (tmp_path / "out" / "sharegpt" / "images").iterdir()
    for image in (row["images"][0], decode_image(file)):
        assert (len(dots_in(image, 0)), dots_in(image, 2), row["answer"]) == (52, [], 52)


def test_a_preview_dims_what_is_not_labelled(dataset, tmp_path):
    command("preview", dataset.folder, "--out", tmp_path / "a.png", "--split", "train")
    sheet = decode_image(tmp_path / "a.png").convert("L")
    # The photo is drawn at 0.84 of its size, 8 px from the sheet's corner.
    unlabelled, ignored, labelled = (
        sheet.getpixel((8 + 0.84 * x, 8 + 0.84 * y)) for x, y in [(100, 100), (320, 150), (240, 120)]
    )
    assert max(unlabelled, ignored) < 130 and labelled > 230
