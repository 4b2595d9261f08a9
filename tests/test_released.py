"""What earlier releases wrote must still open and answer as it did, and what their manual showed must still work."""

import importlib
import inspect
import json
import pkgutil
import re
import runpy
import shutil
from pathlib import Path

import pytest

from pointing import Dataset, Pointer, load_run, score
from pointing.config.saved import learning_settings, to_saved, with_defaults
from pointing.config.trl_settings import trl_defaults
from pointing.training.configuring import resolve_config
from pointing.training.resuming import refuse_another_run, with_fixed_defaults
from recipes.point_count import Config
from recipes.scenes import with_scenes
from tests.samples import command

ROOT = Path(__file__).parents[1]
RELEASES = ROOT.parent / "shared" / "released"
LATEST = RELEASES / "d71fc5a"
COMMANDS = {"cd694b3": {"base": "tiny"}, "d71fc5a": {"max_steps": 400, "eval_limit": 8}}
"""For each release, the settings that give its run today."""

pytestmark = pytest.mark.skipif(not LATEST.is_dir(), reason="the released files are not in ../shared/released")


@pytest.fixture(params=COMMANDS)
def release(request):
    return RELEASES / request.param


def expected(release):
    return json.loads((release / "expected.json").read_text())


def copy_of_run(release, tmp_path):
    return shutil.copytree(release / "run", tmp_path / "run", copy_function=shutil.copyfile)


@pytest.mark.parametrize("name", ["scenes", "imported"])
def test_a_released_dataset_has_its_rows(release, name):
    dataset = Dataset(release / name)
    rows = [
        [row.id, row.query, row.answer, [[round(item.x, 2), round(item.y, 2)] for item in row.objects]]
        for split in dataset.splits
        for row in dataset.examples(split)
    ]
    assert rows == expected(release)["rows"][name]


@pytest.mark.parametrize("mode", ["point", "direct"])
def test_a_released_checkpoint_gives_its_replies(release, mode):
    images = (row.image for row in Dataset(release / "scenes").examples("test"))
    texts = [reply.text for reply in Pointer(release / "run" / mode, dtype="float32").predict(images)]
    assert texts == expected(release)["replies"][mode]


def test_a_released_run_is_reported_and_evaluated(release, tmp_path, capsys):
    run = copy_of_run(release, tmp_path)
    command("report", run, "--out", tmp_path / "report.html")
    assert "test_ood" in capsys.readouterr().out
    command("eval", run, release / "scenes", "--out", tmp_path / "again")
    scores = score(expected(release)["replies"]["point"], list(Dataset(release / "scenes").examples("test")))
    assert load_run(tmp_path / "again").results.entries[0]["accuracy"] == scores["accuracy"] > 0


def test_the_released_photo_counter_finds_its_points(bccd):
    photo = bccd / "JPEGImages" / "BloodImage_00007.jpg"
    [reply] = Pointer(LATEST / "photos", dtype="float32").predict(photo, "RBC")
    assert sorted([round(point.x), round(point.y)] for point in reply.points) == expected(LATEST)["photo"]


@pytest.mark.parametrize("by_its_config", [False, True])
def test_a_released_run_is_resumed_with_the_model_and_the_precision_that_it_had(release, by_its_config, tmp_path):
    run = copy_of_run(release, tmp_path)
    settings = {"base": run / "config.yaml"} if by_its_config else COMMANDS[release.name]
    config = resolve_config("point_count", Config, settings | {"output_dir": run})
    config = with_fixed_defaults(with_scenes(config, Config.task)[0])
    refuse_another_run(config, None)
    old, new = (learning_settings(with_defaults(it)) for it in (load_run(run).config, to_saved(config.to_values(), [])))
    assert old | {"bf16": None} == new | {"bf16": None}
    assert config.scratch.architecture.family == json.loads((run / "point/config.json").read_text())["model_type"]
    assert config.trl.bf16 == (json.loads((run / "point/pointing.json").read_text())["dtype"] == "bfloat16")


def test_the_released_task_and_trace_format_train_with_the_manuals_commands(tmp_path):
    command("generate", LATEST / "rings.py", "--per-count", 2, "--out", tmp_path / "rings")
    quick = ["--max_steps", 1, "--max_new_tokens", 4, "--modes", "point", "--output_dir", tmp_path / "run"]
    command("run", "point_count", "--dataset", tmp_path / "rings", "--trace", LATEST / "ticks.py", *quick)
    assert json.loads((tmp_path / "run/point/pointing.json").read_text())["trace"] == "ticks.py"


@pytest.mark.slow
def test_the_released_example_script_still_trains_a_model_that_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(LATEST / "train_from_python.py"))["results"].entries[0]["accuracy"] > 0.8


def test_every_released_name_argument_and_flag_works_or_has_an_upgrade_step(capsys):
    gone = set()
    for name, released in expected(LATEST)["surface"].items():
        if name.startswith("pointing run "):
            config = importlib.import_module(f"recipes.{name.split()[2]}").Config
            known = {"config", *config.own_fields(), *trl_defaults(config.trl_config)}
        elif " " in name:
            with pytest.raises(SystemExit):
                command(*name.split()[1:], "--help")
            known = set(re.findall(r"^  __(\w+)", capsys.readouterr().out.replace("-", "_"), re.MULTILINE))
        else:
            function = pkgutil.resolve_name(name)
            known = set(inspect.signature(function).parameters) if released else set()
        gone |= {argument.removeprefix("--").replace("-", "_") for argument in released} - known
    changelog = (ROOT / "CHANGELOG.md").read_text().replace("-", "_")
    assert [name for name in sorted(gone) if not re.search(rf"`_*{name}\b", changelog)] == []
