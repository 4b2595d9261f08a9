"""Figures 3 and 8 (the two gaps by count), and 9 and 12 (probes by layer)."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from analysis.bottleneck.hidden_number import PIXELS, UNTRAINED
from analysis.findings import BLUE, GREEN, GREY, ORANGE, Findings, Picture, Table, cell, column, panels, whole_ticks
from pointing.example import Example

_SMALL_GAP = 0.5


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    names = [entry["regime"] for entry in results["regimes"]]
    worst = {entry["site"]: max(entry[name]["vision_gap"] for name in names) for entry in results["controls"]}
    summary = [
        f"Probes were fitted on {results['fitted_boards']} other boards of at most {results['limits'][0]} stones. "
        "On the vision tower's output, the vision gap is at most "
        f"{max(it['vision_gap'] for it in results['regimes']):.2f}."
    ]
    if trivial := [site for site in (PIXELS, UNTRAINED) if worst[site] < _SMALL_GAP]:
        summary.append(
            f"Among the controls, it is under {_SMALL_GAP} for {' and '.join(trivial)}. A stone that fills a patch is "
            "plain to any linear probe, so a small vision gap says little about what an encoder has learnt."
        )
    regimes = [
        [
            it["regime"],
            str(it["n"]),
            f"{it['accuracy']:.1%}",
            cell(it["vision_gap"]),
            cell(it["language_gap"]),
            str(it["unanswered"]),
        ]
        for it in results["regimes"]
    ]
    sites = [
        [it["site"], *(cell(it[name]["vision_gap"]) for name in names)]
        for it in results["controls"] + results["layers"]
    ]
    return Findings(
        "The hidden number",
        summary,
        [
            Picture("gaps.png", _gaps(results), "Dotted lines end the regimes id and ve."),
            Picture(
                "layers.png",
                _layers(results, names),
                "How often the probed count is exact, by site and for the controls.",
            ),
        ],
        [
            Table("By regime", [["regime", "boards", "accuracy", "vision gap", "language gap", "no answer"], *regimes]),
            Table("The vision gap by site", [["site", *names], *sites]),
        ],
    )


def _gaps(results: dict[str, Any]) -> Figure:
    figure, [axes] = panels(1, width=6.6)
    counts = column(results["by_count"], "count")
    for key, color, label in (
        ("vision_gap", BLUE, "vision gap: hidden to true"),
        ("language_gap", ORANGE, "language gap: hidden to spoken"),
    ):
        axes.plot(counts, column(results["by_count"], key), "o-", color=color, markersize=3, label=label)
    for limit in results["limits"]:
        axes.axvline(limit + 0.5, color=GREY, linestyle=":")
    axes.set(xlabel="black stones", ylabel="mean distance")
    axes.legend(frameon=False)
    whole_ticks(axes.xaxis)
    return figure


def _layers(results: dict[str, Any], names: list[str]) -> Figure:
    layers, controls = results["layers"], results["controls"]
    figure, [axes] = panels(1, width=7.5, height=4.2)
    step = -(-len(layers) // 16)
    beside = [len(layers) - 1 + step * (at + 1.5) for at in range(len(controls))]
    for name, color, size in zip(names, (BLUE, ORANGE, GREEN), (9, 6, 3), strict=False):
        axes.plot([it[name]["exact"] for it in layers], "o-", color=color, markersize=size, label=name)
        axes.plot(beside, [it[name]["exact"] for it in controls], "s", color=color, markersize=size)
    labels = [it["site"] for it in layers[::step] + controls]
    axes.set_xticks([*range(0, len(layers), step), *beside], labels, rotation=40, ha="right")
    axes.set(ylabel="share of boards counted exactly", ylim=(-0.05, 1.05))
    axes.legend(frameon=False, loc="center left")
    return figure
