import json
import os
import signal
import sys
from pathlib import Path

import pytest

from pointing import UserError
from pointing.config import read_yaml
from recipes.sweeps.jobs import Job, run_jobs
from recipes.sweeps.plan import SWEEPS, plan, read_sweep
from tests.samples import command, refusal

QUICK = """
recipe: point_count
datasets: {few: generate counting --per-count 2}
settings: {config: tiny, dataset: few, modes: point, max_steps: 2, warmup_steps: 0, max_new_tokens: 4,
  eval_splits: test_id}
seeds: 1, 2
variants:
  plain:
  too short: {max_length: 5}
  raster: {point_order: raster}
"""


def cells_of(text, folder):
    (folder / "sweep.yaml").write_text(text)
    return plan(read_sweep(folder / "sweep.yaml"), folder / "sweep.yaml", folder / "out")


def in_this_process(jobs, at_once):
    for job in jobs:
        try:
            command(*job.words[3:])
            yield job, None
        except SystemExit:
            yield job, "it stopped"


def test_cells_are_variants_by_grid_by_seeds(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: tiny\nmax_steps: 70")
    text = """
        recipe: point_count
        settings: {config: mine.yaml, scenes.size: 8}
        variants: {a: {}, b: {trace: unnumbered, panel: other}}
        grid: {learning-rate: [1e-3, 3e-3], scenes.gradient: false}
        seeds: 3-4
    """
    cells = cells_of(text, tmp_path)
    assert [cell.seed for cell in cells] == [3] * 4 + [4] * 4
    assert (cells[3].path, cells[3].panel) == ("b,learning-rate=0.003,scenes.gradient=false/seed-3", "other")
    assert cells[3].values == {
        "base": str(tmp_path / "mine.yaml"),
        "scenes": {"size": 8, "gradient": False},
        "trace": "unnumbered",
        "learning_rate": 0.003,
        "seed": 3,
    }


def test_a_cell_may_mix_in_chat_data_whose_file_is_a_link(photos, tmp_path):
    (tmp_path / "blob.jsonl").write_text("{}")
    (chat := tmp_path / "chat.jsonl").symlink_to(tmp_path / "blob.jsonl")
    settings = f"{{model_name_or_path: some/model, dataset: [{photos.folder}, {chat}]}}"
    [cell] = cells_of(f"recipe: real_count\nsettings: {settings}", tmp_path)
    assert cell.config.data.chats == [str(chat)]


def test_a_shipped_sweep_can_be_built_on(tmp_path):
    cells = cells_of("base: ablations\nsettings: {max_steps: 9}\nseeds: 42, 2024\ngrid: {scenes: [demo]}", tmp_path)
    assert cells[-1].values == {
        "base": "tiny",
        "modes": ["point"],
        "max_steps": 9,
        "scenes": {"base": "demo", "gradient": False},
        "seed": 2024,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("grid: {learning_rat: [1]}", "did you mean learning_rate"),
        ("grid: {point_order: [xy, zigzag]}", "point_order=zigzag: point_order: Input should be"),
        ("grid: {scenes.gradeint: [true]}", "gradeint: unknown key"),
        ("grid: {seed: [1, 2]}", "under `seeds`"),
        ("grid: {trace: []}", "grid.trace"),
        ("grid:\n  prompt: Point, then count.", "in brackets"),
        ("variants: {a: {counting-on: 0}}\ngrid: {counting_on: [1]}", "both the variant and the grid"),
        ("settings: {dataset: nope}", "no such dataset"),
        ("settings: {config: }", "config is empty"),
        ("seeds: 3", r"write \[3\] for that seed"),
        ("seeds: [1, 1]", "share the folder"),
        ("variants: {a: {}, A: {}}", "share the folder"),
        ("variants: {../up: {}}", "should match"),
        ("variants: {a: {recipe: count}}", "unknown recipe"),
        ("datasets: {a: run point_count}", "made by `import"),
        ("seeds: 0-999\ngrid: {max_steps: [1, 2]}", "limit of 1000 cells"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        cells_of(f"recipe: point_count\n{text}", tmp_path)


@pytest.mark.parametrize("path", sorted(SWEEPS.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_sweeps_are_sound(path, tmp_path):
    cells = plan(read_sweep(path), path, tmp_path)
    assert len({cell.panel for cell in cells}) == {"figure6": 4, "diversity": 2}.get(path.stem, 1)
    assert {cell.needs_launcher for cell in cells} == {path.stem == "figure6"}
    if path.stem == "figure6":
        assert cells[-1].values["ood_dataset"] == str(tmp_path / "data" / "pixmo-points")


def test_a_failed_cell_is_reported_and_the_rest_go_on_and_resume(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("recipes.sweeps.jobs.run_jobs", in_this_process)
    file, out = tmp_path / "sweep.yaml", tmp_path / "out"
    file.write_text(QUICK)
    with pytest.raises(SystemExit, match="failed: too short/seed-1: it stopped"):
        command("sweep", file, "--out", out)
    assert "too short/seed-2 is left out" in (out / "report.html").read_text()
    assert "raster, point  plain, point  test_id      2      10" in capsys.readouterr().out
    assert read_yaml(out / "raster" / "seed-2" / "config.yaml").items() >= {"seed": 2, "point_order": "raster"}.items()

    weights = out / "plain" / "seed-1" / "point" / "model.safetensors"
    written = weights.stat().st_mtime_ns
    file.write_text(QUICK.replace("max_length: 5", "max_length: 500"))
    command("sweep", file, "--out", out)
    assert weights.stat().st_mtime_ns == written
    assert [cell["failure"] for cell in json.loads((out / "sweep.json").read_text())["cells"]] == [None] * 6

    # The results of other settings are neither overwritten nor shown under this name.
    file.write_text(QUICK.replace("point_order: raster", "point_order: shuffled").replace("  too short", "#"))
    assert "raster/seed-1 was run with another point_order" in refusal(capsys, command, "sweep", file, "--out", out)
    file.write_text(QUICK.replace("--per-count 2", "--per-count 3"))
    assert "the dataset few" in refusal(capsys, command, "sweep", file, "--out", out)
    assert "raster, point" in (out / "report.html").read_text()
    assert "something else" in refusal(capsys, command, "sweep", file, "--out", tmp_path)
    (tmp_path / "sweep.json").write_text("{}")
    assert "something else" in refusal(capsys, command, "sweep", file, "--out", tmp_path)
    assert (tmp_path / "sweep.json").read_text() == "{}"


def test_only_cells_with_work_left_are_started_again(tmp_path, monkeypatch):
    started = []

    def recording(jobs, at_once):
        started.extend(job.name for job in jobs)
        return in_this_process(jobs, at_once)

    def resume():
        started.clear()
        command("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "out")
        return started

    monkeypatch.setattr("recipes.sweeps.jobs.run_jobs", recording)
    (tmp_path / "mine.yaml").write_text("base: tiny")
    (tmp_path / "sweep.yaml").write_text(QUICK[: QUICK.index("seeds")].replace("config: tiny", "config: mine.yaml"))
    assert (list(resume()), resume()) == (["few", "all/seed-0"], [])
    # As an evaluation with failed requests leaves it.
    (journal := tmp_path / "out/all/seed-0/.journal").mkdir()
    (journal / "job.json").write_text("{}")
    assert resume() == ["all/seed-0"]
    (tmp_path / "out/all/seed-0/results.json").unlink()
    assert resume() == ["all/seed-0"]
    (tmp_path / "mine.yaml").write_text("base: tiny\nlearning_rate: 0.5")
    with pytest.raises(SystemExit, match="failed: all/seed-0"):
        resume()


@pytest.mark.slow
def test_a_cell_runs_in_a_process_of_its_own(tmp_path):
    (tmp_path / "one.yaml").write_text(QUICK[: QUICK.index("seeds")])
    command("sweep", tmp_path / "one.yaml", "--out", tmp_path / "out")
    assert "report:" in (tmp_path / "out" / "all" / "seed-0.log").read_text()
    assert (tmp_path / "out" / "figure.png").is_file()


def job(folder, name, code):
    return Job(name, [sys.executable, "-c", code], Path(folder, f"{name}.log"))


def test_jobs_give_the_reason_of_their_failure(tmp_path):
    codes = {"fine": "pass", "refused": "exit('error: no such key')", "killed": "import os; os.kill(os.getpid(), 9)"}
    ended = run_jobs([job(tmp_path, name, code) for name, code in codes.items()], 2)
    assert {it.name: why for it, why in ended} == {
        "fine": None,
        "refused": "no such key",
        "killed": "killed by signal 9",
    }


def test_sigterm_lets_the_running_job_save_and_starts_no_other(tmp_path):
    saves = (
        "import os, signal, time; signal.signal(15, lambda *_: exit('saved')); "
        f"os.kill({os.getpid()}, {signal.SIGTERM.value}); time.sleep(60)"
    )
    with pytest.raises(SystemExit) as stop:
        list(run_jobs([job(tmp_path, "first", saves), job(tmp_path, "second", "pass")], 1))
    assert (stop.value.code, [log.read_text() for log in tmp_path.iterdir()]) == (143, ["saved\n"])
