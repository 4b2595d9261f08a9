"""Figures 5 (attractors) and 10 (true against predicted)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from analysis.findings import BLUE, GREY, ORANGE, Findings, Picture, Table, cell, column, panels, whole_ticks
from pointing.errors import UserError
from pointing.example import Example

_HEADROOM = 1.5


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    kinds = results["modalities"]
    if not examples:
        raise UserError("`examples` is empty; pass the examples that were analysed")
    rows = [
        [
            it["modality"],
            str(it["n"]),
            f"{it['accuracy']:.1%}",
            cell(it["bias"]),
            cell(it["spread"]),
            str(it["unanswered"]),
        ]
        for it in kinds
    ]
    return Findings(
        "The shape of errors",
        [
            f"In {it['modality']}, wrong answers fall most on "
            + ", ".join(f"{own['answer']} ({own['share']:.0%})" for own in it["attractors"][:3])
            + "."
            for it in kinds
            if it["attractors"]
        ],
        [
            Picture(
                "heatmap.png",
                _heatmaps(kinds, results["limits"], max(example.count for example in examples)),
                "Figure 10. The orange line is the mean answer, with its standard deviation. Dotted lines end the "
                "regimes id and ve. Answers above the top are drawn at it.",
            ),
            Picture("attractors.png", _attractors(kinds), "Figure 5: the commonest wrong answers."),
        ],
        [Table("By modality", [["modality", "n", "accuracy", "bias", "spread", "no answer"], *rows])],
    )


def _heatmaps(kinds: list[dict[str, Any]], limits: Sequence[int], most: int) -> Figure:
    figure, row = panels(len(kinds), height=4.2)
    for axes, kind in zip(row, kinds, strict=True):
        entries = kind["by_count"]
        top = max([most, *(min(max(it["answers"]), int(_HEADROOM * most)) for it in entries)])
        shares = np.zeros((top + 1, most + 1))
        for it in entries:
            np.add.at(shares[:, it["count"]], [min(said, top) for said in it["answers"]], 1 / len(it["answers"]))
        shown = axes.imshow(shares, origin="lower", aspect="auto", cmap="Blues", vmin=0, vmax=1)
        counts, spread = column(entries, "count"), column(entries, "spread")
        means = counts + column(entries, "bias")
        axes.plot([0, most], [0, most], color=GREY, linewidth=0.8)
        axes.plot(counts, means, color=ORANGE, linewidth=1)
        axes.fill_between(counts, means - spread, means + spread, color=ORANGE, alpha=0.15, linewidth=0)
        for limit in limits:
            axes.axvline(limit + 0.5, color=GREY, linestyle=":")
        axes.set(
            title=kind["modality"],
            xlabel="true count",
            ylabel="answer",
            xlim=(-0.5, most + 0.5),
            ylim=(-0.5, top + 0.5),
        )
        whole_ticks(axes.xaxis, axes.yaxis)
    figure.colorbar(shown, ax=row, label="share of a true count's answers")
    return figure


def _attractors(kinds: list[dict[str, Any]]) -> Figure:
    figure, row = panels(len(kinds), height=2.8)
    for axes, kind in zip(row, kinds, strict=True):
        axes.bar([str(it["answer"]) for it in kind["attractors"]], column(kind["attractors"], "share"), color=BLUE)
        axes.set(title=kind["modality"], xlabel="answer", ylabel="share of wrong answers", ylim=(0, 1))
    return figure
