"""Figure 11, beside its control."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from analysis.findings import BLUE, GREY, Findings, Picture, Table, cell, column, panels, whole_ticks
from pointing.example import Example


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    steps, where = (
        results["by_k"],
        "the encoder and the decoder" if results["hidden_in_encoder"] else "the decoder only",
    )
    headings = ["k", "stones: lower by k", "mean change", "empty: unchanged", "mean change"]
    rows = [
        [
            str(it["k"]),
            *(f"{it['stones']['lower_by_k']:.1%}", cell(it["stones"]["mean_change"])),
            *(f"{it['empty']['unchanged']:.1%}", cell(it["empty"]["mean_change"])),
        ]
        for it in steps
    ]
    return Findings(
        "Steering",
        [
            f"With nothing hidden, the model counts {steps[0]['stones']['unchanged']:.1%} of {results['boards']} "
            f"boards right. Tokens are hidden as attention keys in {where}."
        ],
        [Picture("steering.png", _figure(steps), "Figure 11, and the same with empty patches hidden.")],
        [Table("By the number hidden", [headings, *rows])],
    )


def _figure(steps: list[dict[str, Any]]) -> Figure:
    figure, (left, right) = panels(2)
    kinds = (
        ("stones", "lower_by_k", BLUE, "stones hidden: lower by k"),
        ("empty", "unchanged", GREY, "empty hidden: the same"),
    )
    for name, expected, color, label in kinds:
        own = [step[name] for step in steps]
        left.plot(column(own, expected), "o-", color=color, label=label)
        right.plot(column(own, "mean_change"), "o-", color=color)
    right.plot(-column(steps, "k"), ":", color=BLUE, label="one for each stone")
    left.set(ylabel="share of boards as expected", ylim=(-0.05, 1.05))
    right.set_ylabel("mean answer less the true count")
    for axes in (left, right):
        axes.set_xlabel("tokens hidden (k)")
        axes.legend(frameon=False)
        whole_ticks(axes.xaxis)
    return figure
