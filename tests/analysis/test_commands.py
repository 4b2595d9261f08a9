import json
from dataclasses import replace

import pytest
from PIL import Image

from analysis.photos import fullest_tile
from analysis.registry import ANALYSES
from pointing import write_dataset
from pointing.images import decode_image
from pointing.transforms import CropSettings
from tests.analysis.figure_checks import assert_figures_match_files
from tests.planted import planted_pointer, planted_scene
from tests.samples import COMPACT, command, dotted, refusal, run_recipe
from tests.tiny_models import SEEING, save_tiny_model


def results_in(folder):
    assert "data:image/png" in (folder / "report.html").read_text()
    results = json.loads((folder / "results.json").read_text())
    assert results["format_version"] == 1
    return results


@pytest.mark.parametrize("name", ["centroids", "search-heads", "rsa", "interference"])
def test_an_analysis_generates_scenes_for_a_run(name, trained_run, tmp_path):
    command("analyze", name, trained_run, "--out", tmp_path / "out", "--limit", 60)
    results = results_in(tmp_path / "out")
    assert len(results["layers"]) == 3 + (name == "rsa")
    assert (results["caveat"] is not None) == (name == "interference")
    if name == "centroids":
        assert Image.open(tmp_path / "out" / "attention.gif").n_frames == 6
    else:
        assert_figures_match_files(tmp_path / "out", results)
    if name == "search-heads":
        assert results["layers"][0].keys() >= {"layer", "rmse", "mediation"}
        assert [head.keys() >= {"layer", "head", "mediation", "significant"} for head in results["heads"]] == [
            True
        ] * 12


def test_search_order_takes_a_dataset_and_settings(tmp_path, monkeypatch, capsys):
    pointer = planted_pointer(tmp_path / "model")
    monkeypatch.setattr("analysis.commands.load_pointer", lambda *_: pointer)
    scenes = [planted_scene(index) for index in range(3)]
    write_dataset(tmp_path / "data", {"train": scenes})
    (tmp_path / "one.yaml").write_text("pairs: 1\nlayers: [1]\n")
    words = ["--dataset", tmp_path / "data", "--config", tmp_path / "one.yaml", "--out", tmp_path / "out"]
    command("analyze", "search_order", pointer.model, *words)
    assert results_in(tmp_path / "out")["settings"] == {
        "pairs": 1,
        "layers": [1],
        "image_share": "donor",
        "force": False,
        "seed": 0,
    }
    assert_figures_match_files(tmp_path / "out", results_in(tmp_path / "out"), scenes)
    assert "point in 3 of 3 trials, too few" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["search-heads", "search-order", "countscope", "errors", "hidden-number"])
def test_an_analysis_of_counts_or_searches_refuses_other_questions(name, tmp_path, monkeypatch, capsys):
    pointer = planted_pointer(tmp_path / "model")
    monkeypatch.setattr("analysis.commands.load_pointer", lambda *_: pointer)
    scenes = [replace(planted_scene(index), question="Which is red?", answer="star") for index in range(3)]
    data = write_dataset(tmp_path / "data", {"test": scenes})
    message = refusal(
        capsys, command, "analyze", name, pointer.model, "--dataset", data.folder, "--out", tmp_path / "o"
    )
    assert "is a text question" in message or "in words" in message


@pytest.mark.parametrize("family", SEEING)
def test_rsa_and_interference_run_on_every_family(family, tmp_path):
    save_tiny_model(family, tmp_path / "model")
    for name in ("rsa", "interference"):
        command("analyze", name, tmp_path / "model", "--out", tmp_path / name, "--limit", 6, "--max-pixels", 40_000)
    assert results_in(tmp_path / "rsa")["layers"][0]["sharing"]["both"] > 0
    assert results_in(tmp_path / "interference")["scenes"] == 6


def test_mistakes_are_named_and_leave_nothing(trained_run, photos, tmp_path, capsys):
    def refused(name, *words, model="point"):
        return refusal(capsys, command, "analyze", name, trained_run / model, "--out", tmp_path / "out", *words)

    (tmp_path / "bad.yaml").write_text("threshold: 2")
    assert ", ".join(ANALYSES) in refused("heads")
    assert "answers directly" in refused("centroids", model="direct")
    assert "threshold: Input should be less than 1" in refused("centroids", "--config", tmp_path / "bad.yaml")
    assert "threshold: unknown key" in refused("rsa", "--config", tmp_path / "bad.yaml")
    assert "two traces of 4 or more points" in refused("search-order", "--limit", 4)
    assert "shape and a color" in refused("rsa", "--dataset", photos.folder)
    assert "unrelated" in refused("interference", "--dataset", trained_run / "data")
    assert not (tmp_path / "out").exists()


def test_a_model_trained_on_crops_is_analysed_on_each_photos_fullest_tile():
    photo = dotted("a", (900, 600), count=60)
    tile = fullest_tile(photo, CropSettings(scale=0.5, crop_size=96, object_sizes={"dots": 8}))
    image = decode_image(tile.image)
    assert image.size == tile.size == (96, 96)
    assert tile.answer == len(tile.objects) > 60 * 192**2 / (900 * 600)
    assert all(image.getpixel((min(int(item.x), 95), min(int(item.y), 95)))[1] < 100 for item in tile.objects)


def test_a_tile_of_a_training_photo_draws_no_caveat(tmp_path):
    data = write_dataset(
        tmp_path / "data", {split: [dotted(split, (400, 300), 9)] for split in ("train", "val", "test")}
    )
    quick = {"max_steps": 1, "warmup_steps": 0, "views": 1, "max_new_tokens": 2, "scale": 0.5, "crop_size": 48}
    run_recipe(tmp_path / "run", "real_count", dataset=data.folder, **quick, **COMPACT)
    command("analyze", "errors", tmp_path / "run", "--dataset", data.folder, "--out", tmp_path / "errors")
    assert json.loads((tmp_path / "errors" / "results.json").read_text())["caveat"] is None
