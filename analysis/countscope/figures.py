"""CountScope's report: a table or a figure for each experiment that was run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from analysis.countscope.experiments.trials import Record
from analysis.findings import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    Findings,
    NotebookFigure,
    Picture,
    Table,
    cell,
    column,
    panels,
    whole_ticks,
)
from pointing.example import Example

COUNTS_WELL = 0.8

_TABLES = {
    "accuracy": "Accuracy by task (Tables 6 and 7)",
    "layout": "Accuracy by layout (Table 8)",
    "separator-accuracy": "Accuracy by separator (Table 9)",
    "total": "The total, decoded from the last item, beside a shuffled source",
    "erasing": "What the true count loses when a part is erased (Table 10)",
    "swapping": "Whether the answer follows a swapped part (4.2)",
    "background": "The true count, decoded from foreground and background (Table 2)",
    "continued": "Continued counting (Tables 3 and 13-15)",
    "types": "What the last item counts: all items, its kind or its group (Figure 5)",
    "maximum": "The maximum latent count (Tables 4 and 17-19)",
    "additivity": "Additivity, and its transfer to other items (Tables 5 and 20)",
    "separator-shortcut": "What the true count loses when every separator is the first (Table 21)",
}


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    done, plain = results["experiments"], results["plain"]
    right = float(np.average(column(plain, "accuracy"), weights=column(plain, "n")))
    what = "lists" if results["modality"] == "text" else "images"
    summary = [f"With nothing patched, the model counts {right:.1%} of {column(plain, 'n').sum():.0f} {what} right."]
    if right < COUNTS_WELL:
        summary.append("That is too few for patching to say much about how it counts.")
    for name, by in (("per-item", "mixture"), ("trace", "part")):
        for group, own in _groups(done.get(name, ()), by).items():
            peaks = sum(np.argmax(it["counts"]) == it["position"] for it in own)
            summary.append(f"{name}, {group}: the decoded count is the position at {peaks} of {len(own)} positions.")
    tables = [_table(title, done[name]) for name, title in _TABLES.items() if name in done]
    pictures = [
        Picture(f"{file}.png", draw(done[name]), caption) for name, file, draw, caption in _PICTURES if name in done
    ]
    return Findings("CountScope", summary, pictures, [_table("Plain counting", plain), *tables])


def _table(title: str, records: list[Record]) -> Table:
    """Windows of layers are left to their figure."""
    whole = [it for it in records if (it.get("from_depth", 0), it.get("to_depth", 1)) == (0, 1)]
    keys = [key for key in whole[0] if not key.endswith("_depth")]

    def text(key: str, value: Any) -> str:
        return (
            f"{value:.1%}" if key.endswith("accuracy") else str(value) if isinstance(value, str | int) else cell(value)
        )

    rows = [[key.replace("_", " ") for key in keys], *([text(key, it[key]) for key in keys] for it in whole)]
    return Table(title, rows, sum(isinstance(whole[0][key], str) for key in keys))


def _groups(records: Sequence[Record], key: str) -> dict[Any, list[Record]]:
    return {name: [it for it in records if it[key] == name] for name in dict.fromkeys(it[key] for it in records)}


def _heat(axes: Any, values: Any, label: str, first: tuple[int, int] = (1, 1), **style: Any) -> None:
    """`first` is what the first column and the first row stand for."""
    (rows, columns), (left, bottom) = np.shape(values), np.subtract(first, 0.5)
    extent = left, left + columns, bottom, bottom + rows
    axes.figure.colorbar(axes.imshow(values, origin="lower", aspect="auto", extent=extent, **style), label=label)
    whole_ticks(axes.xaxis, axes.yaxis)


def _decoded(by: str, unit: str) -> Callable[[list[Record]], Figure]:
    def draw(records: list[Record]) -> Figure:
        groups = _groups(records, by)
        figure, row = panels(len(groups))
        for axes, (name, own) in zip(row, groups.items(), strict=True):
            _heat(axes, column(own, "counts")[:, : len(own) + 3].T, "probability", (1, 0), vmin=0, vmax=1)
            axes.plot([1, len(own)], [1, len(own)], ":", color="white")
            axes.set(title=name, xlabel=unit, ylabel="decoded count")
        return figure

    return draw


def _last_item(records: list[Record]) -> Figure:
    figure, row = panels(2)
    labels = {"drop": "loss to the true count, when zeroed", "p_true": "true count, as decoded"}
    for axes, (key, label) in zip(row, labels.items(), strict=True):
        values = np.full((records[-1]["count"] - 1, records[-1]["count"]), np.nan)
        for it in records:
            values[it["count"] - 2, it["item"] - 1] = it[key]
        _heat(axes, values, label, (1, 2), vmin=0, vmax=1)
        axes.set(xlabel="item", ylabel="items in all")
    return figure


def _windows(records: list[Record]) -> Figure:
    figure, (axes,) = panels(1, width=6)
    colors = [BLUE, ORANGE, GREEN, GREY]
    for at, (grid, of_grid) in enumerate(_groups(records, "grid").items()):
        for region, (_, *own) in _groups(of_grid, "region").items():
            middles, line = (
                (column(own, "from_depth") + column(own, "to_depth")) / 2,
                "-" if region == "foreground" else "--",
            )
            axes.plot(middles, column(own, "p_true"), line, color=colors[at % 4], label=f"{grid} {region}")
    axes.set(xlabel="middle of the window, as a fraction of depth", ylabel="true count, as decoded", ylim=(0, 1))
    axes.legend(frameon=False)
    return figure


def _emergence(records: list[Record]) -> Figure:
    figure, (axes,) = panels(1, width=6)
    depths = _groups(records, "depth")
    _heat(axes, [column(own, "p_position") for own in depths.values()], "its position, as decoded", vmin=0, vmax=1)
    axes.set_yticks(range(1, len(depths) + 1), map(cell, depths))
    axes.set(xlabel="item", ylabel="layers moved, as a fraction of depth")
    return figure


def _by_depth(draw: Callable[[Any, Record], None]) -> Callable[[list[Record]], Figure]:
    def figure_of(records: list[Record]) -> Figure:
        rows = len(_groups(records, "part"))
        figure = NotebookFigure(figsize=(13, 2.8 * rows), layout="constrained")
        for axes, record in zip(figure.subplots(rows, len(records) // rows).ravel(), records, strict=True):
            draw(axes, record)
            axes.set_title(f"{record['part']}, depth {record['depth']:.2f}")
        return figure

    return figure_of


def _plane(axes: Any, record: Record) -> None:
    axes.plot(*np.transpose(record["pca"]), "o-", color=BLUE, linewidth=0.7)
    for position, place in enumerate(record["pca"], 1):
        axes.annotate(str(position), place, xytext=(4, 4), textcoords="offset points")
    axes.set(xticks=[], yticks=[])
    axes.margins(0.12)


_PICTURES: list[tuple[str, str, Callable[[list[Record]], Figure], str]] = [
    ("per-item", "per-item", _decoded("mixture", "item"), "Figure 4: the count that each item holds."),
    ("per-separator", "per-separator", _decoded("mixture", "separator"), "Figure 7: the same for separators."),
    ("trace", "trace", _decoded("part", "point"), "The count that each point of the model's own trace holds."),
    ("last-item", "last-item", _last_item, "Section 4.2 and Figure 3: which item holds the total."),
    ("background", "windows", _windows, "Figure 9: foreground and background, a window of layers at a time."),
    ("emergence", "emergence", _emergence, "Figure 6: how deep the moved layers must reach for each count."),
    ("geometry", "pca", _by_depth(_plane), "Figures 2 and 10-12: the first two principal components, by position."),
    (
        "geometry",
        "cosine",
        _by_depth(lambda axes, record: _heat(axes, record["cosine"], "")),
        "Figures 2 and 13: cosine similarity between positions, across different kinds of item.",
    ),
]
