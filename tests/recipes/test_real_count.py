"""The three commands on photos, with the compact model's small tower."""

import csv
import json
import math
import re
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from safetensors.torch import save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.calibration import measure
from benchmarks.photos import compare
from pointing import Dataset, Pointer, Region, SceneObject, write_dataset
from pointing.app.counts import View, counts_table
from pointing.app.project import Project
from pointing.images import ImageReader, decode_image, encode_png
from pointing.inference.calibration import calibrate
from pointing.scoring.intervals import fit_count_errors
from pointing.training.sft_trainer import SupervisedTrainer
from tests.samples import COMPACT, command, dotted, losses, prepared_for, read_lines, refusal, run_recipe, weights

QUICK = COMPACT | {"max_steps": 2, "global_batch_size": 4, "views": 1, "eval_limit": 1, "max_new_tokens": 2}


def two_labels(number):
    """The rows of a photo with a few red and blue dots, none touching."""
    rng, image = torch.Generator().manual_seed(number), Image.new("RGB", (90, 72), "white")
    cells = torch.randperm(20, generator=rng)[: 2 + number % 9].tolist()
    objects = {"red": [], "blue": []}
    for cell in cells:
        x, y = (torch.randint(6, 12, (2,), generator=rng) + 18 * torch.tensor([cell % 5, cell // 5])).tolist()
        label = "red" if torch.rand((), generator=rng) < 0.6 else "blue"
        ImageDraw.Draw(image).circle((x, y), 5, fill=label)
        objects[label].append(SceneObject(x, y, label, (x - 5, y - 5, x + 5, y + 5)))
    photo = replace(dotted(f"photo-{number}", image.size, 0), image=encode_png(image))
    return [replace(photo, id=f"{number}/{it}", query=it, answer=len(own), objects=own) for it, own in objects.items()]


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    rows = [row for number in range(40) for row in two_labels(number)]
    return write_dataset(tmp_path_factory.mktemp("dots") / "data", {"train": rows[:60], "test": rows[60:]})


@pytest.fixture(scope="module")
def run(dots, tmp_path_factory):
    folder = tmp_path_factory.mktemp("counter") / "run"
    settings = {"max_steps": 350, "scale": 1, "crop_size": 32, "views": 2, "global_batch_size": 16}
    run_recipe(folder, "real_count", dataset=dots.folder, **COMPACT, **settings)
    return folder


@pytest.fixture
def new_photo(tmp_path):
    rows = two_labels(1007)
    (tmp_path / "new.png").write_bytes(rows[0].image)
    return tmp_path / "new.png", {row.query: row for row in rows}


def test_the_counter_beats_the_mean_count_and_its_report_says_so_first(run):
    results = json.loads((run / "results.json").read_text())
    [entry], [baseline] = results["results"], results["baselines"]
    assert (entry["split"], entry["counted_by"]) == ("test", "points")
    assert entry["f1"] > 0.85
    assert entry["mean_absolute_error"] < baseline["mean_absolute_error"] / 2
    page = (run / "report.html").read_text()
    order = ["beats always answering the mean count", "Each label", "Predicted against true", "The worst photos"]
    assert sorted(order, key=page.index) == order
    assert "number of points, and not a total" in page


def test_validation_photos_are_held_out_and_choose_the_thresholds(run, dots):
    used = Dataset(run / "data")
    names = {split: {row.image_id for row in used.examples(split)} for split in used.splits}
    assert [len(own) for own in names.values()] == [26, 4, 10]
    assert names["train"] | names["val"] == {row.image_id for row in dots.examples("train")}
    assert set(Pointer(run / "point").info.min_confidence) == {"red", "blue"}


def test_one_call_counts_every_label_and_saves_every_point(run, new_photo, tmp_path, capsys):
    path, truth = new_photo
    command("predict", run, path, "--out", tmp_path / "counted")
    out, err = capsys.readouterr()
    lines = {line["label"]: line for line in map(json.loads, out.splitlines())}
    assert "warning" not in err
    assert all(abs(lines[label]["answer"] - row.answer) <= 1 for label, row in truth.items())
    [counts] = csv.DictReader((tmp_path / "counted/counts.csv").read_text().splitlines())
    answers = {label: str(line["answer"]) for label, line in lines.items()}
    size = dict(zip(("width", "height"), map(str, Image.open(path).size), strict=True))
    assert counts == {"image": str(path), "status": "ok", "overlay": "overlays/new.png", "review": ""} | answers | size
    points = csv.DictReader((tmp_path / "counted/points.csv").read_text().splitlines())
    assert [(row.pop("label"), {key: float(row[key]) for key in ("x", "y", "confidence")}) for row in points] == [
        (label, point) for label, line in lines.items() for point in line["points"]
    ]


@pytest.fixture(scope="module")
def calibrated(run, dots, tmp_path_factory):
    """The run's model, calibrated again on enough photos for intervals."""
    folder = tmp_path_factory.mktemp("calibrated")
    model = shutil.copytree(run / "point", folder / "point")
    info = Pointer(model).info
    assert not info.count_errors
    info.model_copy(update={"min_confidence": None}).save(model)
    rows = [row for number in range(100, 112) for row in two_labels(number)]
    calibrate(Pointer(model), write_dataset(folder / "data", {"train": dots.examples("train"), "val": rows}))
    info = Pointer(model).info
    assert info.count_errors.keys() == {"red", "blue"}
    # This counter is hardly ever wrong, which would leave its intervals with no width.
    errors = info.count_errors | fit_count_errors({"red": [(3, 3 + error) for error in (-2, 2, 2, -2) * 3]})
    info.model_copy(update={"count_errors": errors}).save(model)
    return model


def test_calibration_ignores_a_runs_tile_and_takes_no_interval_from_corners_of_photos(run, dots, tmp_path):
    def calibrate_on(name, rows, **settings):
        model = shutil.copytree(run / "point", tmp_path / name)
        Pointer(model).info.model_copy(update={"min_confidence": None}).save(model)
        splits = {"train": dots.examples("train"), "val": rows}
        calibrate(Pointer(model, **settings), write_dataset(tmp_path / f"{name}-data", splits))
        return Pointer(model).info

    rows = [two_labels(number)[0] for number in range(100, 109)]
    assert calibrate_on("tiled", rows, tile=90) == (usual := calibrate_on("usual", rows))
    corners = [replace(row, objects=(), answer=0, region=Region(((0, 0, 4, 4),))) for row in rows]
    assert (list(usual.count_errors), calibrate_on("corners", corners).count_errors) == (["red"], {})


@pytest.fixture
def plate(tmp_path):
    for name, number in {"a/1": 1007, "a/2": 1005, "b/3": 1003}.items():
        (path := tmp_path / f"plate/{name}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(two_labels(number)[0].image)
    Image.open(path).filter(ImageFilter.GaussianBlur(4)).save(path)
    return tmp_path / "plate"


def test_the_tables_have_intervals_and_mark_the_photo_that_is_blurred(calibrated, plate, tmp_path, capsys):
    for _ in ("counted", "read from the journal"):
        command("predict", calibrated, plate, "--out", tmp_path / "out")
        assert re.search(r"1 of 3 images are unlike .*3.png \(less detail", capsys.readouterr().err)
        counts, totals = (list(csv.DictReader((tmp_path / f"out/{it}.csv").open())) for it in ("counts", "totals"))
        assert [row["review"] for row in counts] == ["", "", "less detail: blurred, or enlarged"]
        for row in counts:
            red, reach = int(row["red"]), math.isqrt(int(row["red"]) + 1)
            assert (int(row["red low"]), int(row["red high"])) == (max(0, red - reach), red + reach)
        assert {row["folder"]: row["photos_to_review"] for row in totals} == {".": "1", "a": "0", "b": "1"}
        assert int(totals[1]["red low"]) < int(totals[1]["red"]) < int(totals[1]["red high"])
        assert [totals[2][key] for key in ("red low", "red high")] == [counts[2]["red low"], counts[2]["red high"]]
        (tmp_path / "out/counts.csv").unlink()
    command("predict", calibrated, plate, "--label", "red", "--out", tmp_path / "red")
    assert (tmp_path / "red/counts.csv").read_text().splitlines()[0].endswith("height,low,high,review")


def test_a_count_has_an_interval_only_if_it_is_made_as_in_calibration(calibrated, plate, capsys):
    def with_interval(**settings):
        [replies] = pointer.predict_labels(plate / "a/1.png", **settings)
        return {label for label, reply in replies.items() if reply.interval}

    pointer = Pointer(calibrated)
    assert with_interval() == with_interval(views=2, min_confidence=pointer.info.min_confidence) == {"red", "blue"}
    assert with_interval(min_confidence={"red": 0.99}) == {"blue"}
    assert with_interval(views=1) == with_interval(tile=40) == with_interval(min_confidence=0.99) == set()
    command("predict", calibrated, plate / "a", "--views", 1)
    assert "a count has no interval" in capsys.readouterr().err


def test_an_evaluation_reports_bias_and_coverage_and_scoring_again_keeps_them(calibrated, dots, tmp_path, capsys):
    command("eval", calibrated, dots.folder, "--out", tmp_path / "eval")
    assert re.search(r"Its bias is [+-]0.\d\d. Its 90% intervals cover (9\d|100)% ", capsys.readouterr().out)
    command("score", tmp_path / "eval", dots.folder, "--out", tmp_path / "again")
    first, again = (json.loads((tmp_path / it / "results.json").read_text())["results"] for it in ("eval", "again"))
    assert first == again
    assert "interval width" in (tmp_path / "again/report.html").read_text()


def test_the_apps_table_has_intervals_for_the_models_own_counts_and_the_marks(calibrated, plate):
    project, view = Project(plate, None, ImageReader()), View(labels=["red"])
    with project.opened(Pointer(calibrated)):
        project.count_all(view)
        usual, moved = (
            list(csv.DictReader(counts_table(project.counts(it), it, project.model).splitlines()))
            for it in (view, View(labels=["red"], thresholds={"red": 0.99}))
        )
    [reply] = Pointer(calibrated).predict(plate / "a/1.png", "red")
    assert [int(usual[0][key]) for key in ("red", "red low", "red high")] == [reply.answer, *reply.interval]
    with project.opened(Pointer(calibrated, min_confidence=project.model.thresholds["red"])):
        project.count_all(view)
        assert project.counts(view)[0].intervals == {"red": reply.interval}
    assert [(row["red low"], bool(row["review"])) for row in moved] == [("", False), ("", False), ("", True)]


def test_a_higher_threshold_keeps_the_surer_points(run, new_photo):
    [everything] = Pointer(run / "point", min_confidence=0).predict(new_photo[0], "red")
    middle = sorted(point.confidence for point in everything.points)[len(everything.points) // 2]
    [surer] = Pointer(run / "point", min_confidence=middle).predict(new_photo[0], "red")
    assert surer.points == tuple(point for point in everything.points if point.confidence >= middle)
    assert 0 < surer.answer < everything.answer


@pytest.mark.parametrize(
    ("flags", "size", "cause"),
    [
        (["--label", "green"], None, "not trained on the label 'green', only on red, blue"),
        (["--label", "red,blue"], None, "repeat the flag: --label red --label blue"),
        ([], (30, 24), "30x24, and the training images were at least 90x72.*--tile 11"),
    ],
)
def test_an_unfamiliar_question_is_refused(run, new_photo, flags, size, cause, capsys):
    if size:
        Image.open(new_photo[0]).resize(size).save(new_photo[0])
    assert re.search(cause, refusal(capsys, command, "predict", run, new_photo[0], *flags))


def test_a_fine_tuned_model_warns_of_a_new_label_and_a_chosen_scale(photos, pretrained, tmp_path, capsys):
    settings = {"modes": "point", "max_steps": 1, "eval_limit": 1, "max_new_tokens": 2, "max_pixels": 20_000}
    run_recipe(tmp_path / "run", "real_count", dataset=photos.folder, model_name_or_path=pretrained, **settings)
    for name, size in {"usual": (140, 90), "huge": (1400, 900)}.items():
        Image.new("RGB", size).save(tmp_path / f"{name}.png")
    capsys.readouterr()
    images = tmp_path / "usual.png", tmp_path / "huge.png"
    with pytest.raises(SystemExit, match="1"):
        command("predict", tmp_path / "run", *images, "--label", "neutrophil", "--tile", "off")
    label, scale, _ = re.findall("warning: (.*)", capsys.readouterr().err)
    assert "not trained on the label 'neutrophil'" in label
    assert re.search(r"huge.png is shrunk .* --tile 150", scale)


def test_the_checkpoint_writes_a_trace_through_transformers_alone(run, new_photo):
    model, processor = (kind.from_pretrained(run / "point") for kind in (AutoModelForImageTextToText, AutoProcessor))
    item = new_photo[1]["red"].objects[0]
    crop = Image.open(new_photo[0]).crop((item.x - 6, item.y - 6, item.x + 6, item.y + 6))
    tile = Image.new("RGB", (32, 32), "white")
    tile.paste(crop, (15, 3))
    inputs = processor(text=["Point to each red<|image_pad|>\n"], images=[tile], return_tensors="pt")
    text = processor.decode(model.generate(**inputs, max_new_tokens=9)[0, inputs["input_ids"].shape[1] :])
    x, y = re.fullmatch(r"1:\((.*), (.*)\)\. \[1\]<\|im_end\|>", text).groups()
    assert (float(x), float(y)) == pytest.approx((100 * 21 / 32, 100 * 9 / 32), abs=10)


def test_the_prompts_tokens_are_found_before_the_image(run):
    chat, prompt = Pointer(run / "point").chat, "Point to each red"
    spans, ids = chat.prompt_spans(prompt, (32, 32)), chat.prompt_ids(prompt, (32, 32))
    assert chat.decode(ids[(spans[:, 0] >= 0) & (spans[:, 1] <= len(prompt))].tolist()) == prompt


def test_the_radius_changes_what_is_a_hit_and_is_recorded(run, dots, tmp_path):
    command("eval", run, dots.folder, "--out", tmp_path, "--radius", 0.2, "--limit", 4)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["results"][0]["f1"] < 0.5
    assert "within 0.2 px of its centre" in (tmp_path / "report.html").read_text()


def test_the_benchmark_scores_the_run_beside_a_detector(run):
    rows = [line.split() for line in compare(run, "test", None, seconds=0.2).splitlines()[2:]]
    assert [row[-5] for row in rows] == ["red", "blue", "mean"] * 2
    assert float(rows[2][-4]) > 0.8
    assert re.search(r"blurred +100% of 10", measure(run, "test", []))


def test_augmented_training_resumes_exactly_and_ignores_the_device_batch(dots, tmp_path, monkeypatch):
    def train(name, **more):
        settings = QUICK | {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "warmup_steps": 0}
        run_recipe(tmp_path / name, "real_count", dataset=dots.folder, **settings | more)
        return tmp_path / name / "point"

    whole, step = train("whole"), SupervisedTrainer.training_step
    assert losses(train("split", per_device_train_batch_size=1)) == pytest.approx(losses(whole), rel=1e-3)

    def crash_in_the_third_step(trainer, *args):
        if trainer.state.global_step == 2:
            raise KeyboardInterrupt
        return step(trainer, *args)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(SupervisedTrainer, "training_step", crash_in_the_third_step)
        train("resumed")
    torch.testing.assert_close(weights(train("resumed")), weights(whole), rtol=0, atol=0)


@pytest.mark.parametrize("model", ["compact", "pretrained"])
def test_a_photo_with_2000_points_trains(model, pretrained, tmp_path):
    rows = [dotted("crowd", (900, 700), count=2000), dotted("few", (60, 60))]
    dataset = write_dataset(tmp_path / "data", {"train": rows[:1], "val": rows[1:]})
    settings = QUICK if model == "compact" else QUICK | {"architecture": "null", "model_name_or_path": pretrained}
    run_recipe(tmp_path / "run", "real_count", dataset=dataset.folder, modes="point", eval_splits="val", **settings)
    assert Pointer(tmp_path / "run/point").info.training_data.max_count == 2000
    assert "threshold was chosen on this split" in (tmp_path / "run/report.html").read_text()


def test_both_modes_can_be_split_by_count(dots, tmp_path):
    run_recipe(tmp_path, "real_count", dataset=dots.folder, modes=["point", "direct"], max_train_count=4, **QUICK)
    used = Dataset(tmp_path / "data")
    assert max(used.card.splits[split].max_count for split in ("train", "val")) <= 4
    assert {line["split"] for line in read_lines(tmp_path / "predictions.jsonl")} == {"test_id", "test_ood"}
    sources = {line["mode"]: line["counted_by"] for line in read_lines(tmp_path / "predictions.jsonl")}
    assert sources == {"point": "points", "direct": "tile totals"}


def test_the_small_tower_trains_and_has_a_pixel_skip(dots, tmp_path):
    family = prepared_for(tmp_path, dots, "real_count", architecture="{backbone: null}").chat.family
    assert not family.freezes_vision
    assert family.config.vision_config.pixel_skip


@pytest.mark.parametrize("rate", [None, 1e-3])
def test_a_named_backbone_is_frozen_unless_it_has_a_rate_and_is_saved_inside(dots, rate, tmp_path):
    import timm

    source, folder = timm.create_model("test_resnet").eval(), tmp_path / "backbone"
    folder.mkdir()
    save_file(source.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text('{"architecture": "test_resnet"}')
    settings = QUICK | {"architecture": json.dumps({"backbone": str(folder)}), "warmup_steps": 0}
    run_recipe(tmp_path / "run", "real_count", dataset=dots.folder, vision_learning_rate=rate or "null", **settings)
    shutil.rmtree(folder)
    pointer = Pointer(tmp_path / "run/point")
    inputs = pointer.chat.family.image_inputs([decode_image(dotted("a").image)])["pixel_values"]
    with torch.no_grad():
        [own] = source.forward_intermediates(inputs, indices=[2], intermediates_only=True)
        saved = pointer.network.model.vision_tower(inputs).last_hidden_state
    assert torch.allclose(saved, own, atol=1e-5) == (rate is None)
    assert "pretrained test_resnet backbone" in (tmp_path / "run/point/README.md").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop_size": 50}, "must be a multiple of 8"),
        ({"rotation": 360}, "rotation: Input should be less than or equal to 180"),
        ({"flips": "yes"}, "flips: Input should be 'none', 'horizontal'"),
        ({"crops": False, "scale": 2}, "cannot go with --crops false"),
        ({"optim": "sgd", "muon": True}, "set --muon false"),
    ],
)
def test_bad_settings_are_named(dots, settings, message, tmp_path, capsys):
    assert message in refusal(capsys, run_recipe, tmp_path, "real_count", dataset=dots.folder, **QUICK | settings)
