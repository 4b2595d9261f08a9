"""Accuracy against count (the binding paper's Figure 6), and loss curves."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pointing.reports.table import run_names
from pointing.results import Results

_COLORS = {
    "point": ("#0072B2", "#009E73", "#56B4E9", "#6A51A3"),
    "direct": ("#D55E00", "#E69F00", "#CC79A7", "#8C564B"),
}
# Hollow squares, so that a dot at the same place still shows.
_MARKERS: dict[str, dict[str, Any]] = {
    "point": {"marker": "o", "markersize": 5},
    "direct": {"marker": "s", "markersize": 9, "markerfacecolor": "none"},
}
_MODE_NAMES = {"point": "point, then answer", "direct": "answer directly"}


@dataclass(frozen=True)
class _Series:
    run: Results
    mode: str
    style: dict[str, Any]


def accuracy_figure(runs: Sequence[Results]) -> Figure:
    """Splits whose counts do not overlap, such as `test_id` and `test_ood`, share a panel and a line."""
    panels, search = _panels(runs), is_search(runs)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(6.6 if columns == 1 else 5 * columns, 0.8 + 3.2 * rows), layout="constrained")
    trained, in_text = (
        {tuple(model[key]) for run in runs for model in run.models.values() if model.get(key)}
        for key in ("training_counts", "text_counts")
    )
    counts_on = any("counting_on" in model.get("aids", ()) for run in runs for model in run.models.values())
    beyond = "counts seen in text, and by counting on" if counts_on else "counts seen only in text"
    for number, splits in enumerate(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        for series in _series(runs):
            _draw_accuracy(axes, series, splits)
        limits = axes.get_xlim()
        for least, most in trained:
            axes.axvspan(least - 0.5, most + 0.5, color="0.92", zorder=0, label="counts seen in training")
        for least, most in in_text:
            axes.axvspan(least - 0.5, most + 0.5, color="#FBF3E2", zorder=-1, label=beyond)
        what = "targets in the image" if search else "count" if in_text else "objects in the image"
        axes.set(xlim=limits, ylim=(-0.03, 1.03), xlabel=what)
        axes.set_ylabel("" if number % columns else "accuracy")
        axes.set_title(", ".join(splits), fontsize=10)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _tidy(axes)
    _legend(figure)
    return figure


def is_search(runs: Sequence[Results]) -> bool:
    return all(entry["task"] == "search" for run in runs for entry in run.results)


def _draw_accuracy(axes: Any, series: _Series, splits: list[str]) -> None:
    entries = [entry for entry in series.run.results if entry["mode"] == series.mode and entry["split"] in splits]
    if scores := sorted((int(count), score) for entry in entries for count, score in entry["by_count"].items()):
        counts = [count for count, _ in scores]
        axes.plot(counts, [score["accuracy"] for _, score in scores], **series.style)
        low, high = zip(*(score["interval"] for _, score in scores), strict=True)
        axes.fill_between(counts, low, high, color=series.style["color"], alpha=0.15, linewidth=0)


def loss_figure(runs: Sequence[Results]) -> Figure | None:
    curves = [(series, curve) for series in _series(runs) if (curve := series.run.models[series.mode].get("loss"))]
    if not curves:
        return None
    figure = Figure(figsize=(6.6, 3.4), layout="constrained")
    axes = figure.subplots()
    for series, curve in curves:
        axes.plot(*zip(*curve, strict=True), markevery=[] if len(curve) > 20 else None, **series.style)
    axes.set(xlabel="step", ylabel="loss per answer token", yscale="log")
    _tidy(axes)
    _legend(figure)
    return figure


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150)
    return file.getvalue()


def _series(runs: Sequence[Results]) -> Iterator[_Series]:
    colors = {mode: itertools.cycle(choices) for mode, choices in _COLORS.items()}
    lines = itertools.cycle(["-", "--", ":", "-."])
    for name, run, line in zip(run_names(runs), runs, lines, strict=False):
        for mode in run.models:
            # A dollar sign in a folder's name would start matplotlib's mathematics.
            label = _MODE_NAMES[mode] + (f" ({name})".replace("$", r"\$") if len(runs) > 1 else "")
            style: dict[str, Any] = {"label": label, "color": next(colors[mode]), "linestyle": line}
            if run.unlearnt(mode) is not None:
                style |= {"label": f"{label}: never learnt the task", "linestyle": ":", "alpha": 0.5}
            yield _Series(run, mode, style | _MARKERS[mode])


def _panels(runs: Sequence[Results]) -> list[list[str]]:
    counts: dict[str, set[str]] = {}
    for run in runs:
        for entry in run.results:
            counts.setdefault(entry["split"], set()).update(entry["by_count"])
    panels: list[list[str]] = []
    for split, own in counts.items():
        if not panels or any(own & counts[other] for other in panels[-1]):
            panels.append([])
        panels[-1].append(split)
    return panels


def _tidy(axes: Any) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure) -> None:
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=2 if len(handles) > 3 else 3, frameon=False
    )
