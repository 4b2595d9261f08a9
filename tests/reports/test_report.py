import json
import re
import shutil

from PIL import Image, ImageColor

from pointing.reports.conditions import Condition
from pointing.reports.figures import accuracy_figure
from pointing.reports.gallery import ScoredReply
from pointing.reports.overlay import HIT, draw_points
from pointing.runs.results import Results
from pointing.traces import Point
from pointing.traces.reply import Reply
from tests.samples import command, dotted, read_lines, refusal


def test_the_report_is_one_file_with_figures_and_examples(trained_run):
    page = (trained_run / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(source.startswith("data:image/") for source in sources)
    assert sum(source.startswith("data:image/png") for source in sources) == 2
    assert "Right:" in page
    assert "Wrong:" in page
    assert "Background gradient" in page
    assert "Text replay" not in page


def test_the_figure_draws_each_modes_accuracy_and_shades_the_training_counts(trained_run):
    run = Results.load(trained_run)
    [axes] = accuracy_figure([Condition("run", [run])]).axes
    for line, mode in zip(axes.lines, ("point", "direct"), strict=True):
        entries = [entry for entry in run.entries if entry["mode"] == mode]
        assert line.get_xydata().tolist() == [
            [int(n), at["accuracy"]] for it in entries for n, at in it["by_count"].items()
        ]
    [shade] = axes.patches
    assert (shade.get_x(), shade.get_width()) == (0.5, 2)


def test_model_output_stays_text(trained_run, tmp_path, capsys):
    run = shutil.copytree(trained_run, tmp_path / "<b>$run_$")
    lines = [line | {"text": "<script>alert(1)</script>"} for line in read_lines(run / "predictions.jsonl")]
    (run / "predictions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    command("report", run, trained_run, "--out", tmp_path / "both.html")
    page = (tmp_path / "both.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>$" not in page
    assert "--overwrite" in refusal(capsys, command, "report", run, "--out", tmp_path / "both.html")


def test_a_marker_rings_its_point_and_leaves_the_object_visible():
    picture = draw_points(Image.new("RGB", (200, 100), "black"), [Point(150, 25)], side=400)
    assert picture.size == (400, 200)
    assert {picture.getpixel(at) for at in [(292, 50), (308, 50), (300, 58)]} == {ImageColor.getrgb(HIT)}
    assert picture.crop((296, 46, 304, 54)).getbbox() is None


def test_a_right_count_with_its_point_on_nothing_is_not_called_right(trained_run):
    run, example = Results.load(trained_run), dotted("a", count=1)
    [item] = example.objects
    replies = [Reply("", "ok", 1, (Point(item.x + shift, item.y),)) for shift in (0, 30)]
    assert [ScoredReply.of(run, "point", example, it).verdict for it in replies] == [
        "Right",
        "Right answer, wrong points",
    ]


def test_a_legend_of_long_names_fits_its_figure(trained_run):
    run = Results.load(trained_run)
    figure = accuracy_figure([Condition(f"a rather long name of a condition, {n}", [run]) for n in range(2)])
    figure.draw_without_rendering()
    [legend] = figure.legends
    assert 0 <= legend.get_window_extent().x0 < legend.get_window_extent().x1 <= figure.bbox.width
