"""Figure 3, and the ablation that confirms it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from analysis.findings import BLUE, GREY, Findings, Picture, Table, column, head_map, panels, whole_ticks
from pointing.example import Example


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    layers, heads, (whole, top, *others) = results["layers"], results["heads"], results["ablation"]
    found = sorted((head for head in heads if head["significant"]), key=lambda head: -head["mediation"])
    peak, best = results["peak_layer"], results["best_layer"]
    measure, name = ("accuracy", "accuracy") if whole["f1"] is None else ("f1", "point F1")
    controls = [entry[measure] or 0 for entry in others]
    return Findings(
        "Search heads",
        [
            f"Mediation peaks in layer {peak} ({layers[peak]['mediation']:.2f}), and the RMSE is lowest in "
            + ("the same layer." if peak == best else f"layer {best}."),
            f"{len(found)} of {len(heads)} heads are significant over {results['traces']} traces, at "
            f"{results['alpha']} with Bonferroni's correction.",
            f"On {whole['n']} other scenes, {name} is {whole[measure]:.1%}. Without the top {len(top['heads'])} heads "
            f"it is {top[measure] or 0:.1%}, and without as many others {np.mean(controls):.1%} "
            f"({min(controls):.1%} to {max(controls):.1%} over {len(controls)} draws).",
        ],
        [
            Picture(
                "mediation.png",
                _mediation(results),
                "Figure 3. Mediation is how far another point's image attention moves the logits towards that point. "
                "Bars are standard errors over images. Filled markers and dotted cells are significant.",
            )
        ],
        [
            Table(
                "By layer", [["layer", "RMSE", "mediation", "p"], *([str(it["layer"]), *_scores(it)] for it in layers)]
            ),
            Table(
                "Ablation", [["ablated", "layer.head", "accuracy", "point F1"], *map(_ablation, results["ablation"])], 2
            ),
            Table(
                "Significant heads",
                [
                    ["layer.head", "RMSE", "mediation", "p"],
                    *([f"{it['layer']}.{it['head']}", *_scores(it)] for it in found),
                ],
            ),
        ],
    )


def _scores(entry: dict[str, Any]) -> list[str]:
    return [f"{entry['rmse']:.1f}", f"{entry['mediation']:.2f}", f"{entry['p_value']:.1g}"]


def _ablation(entry: dict[str, Any]) -> list[str]:
    heads = " ".join(f"{layer}.{head}" for layer, head in entry["heads"])
    return [entry["ablated"], heads, f"{entry['accuracy']:.1%}", "-" if entry["f1"] is None else f"{entry['f1']:.1%}"]


def _mediation(results: dict[str, Any]) -> Figure:
    layers, heads = results["layers"], results["heads"]
    figure, (left, right) = panels(2, width=5.2)
    scores, found = column(layers, "mediation"), column(layers, "significant").astype(bool)
    left.errorbar(range(len(layers)), scores, column(layers, "error"), fmt="o-", color=BLUE, markerfacecolor="white")
    left.plot(np.flatnonzero(found), scores[found], "o", color=BLUE, zorder=3)
    left.set(xlabel="layer", ylim=(min(0, left.get_ylim()[0]), None))
    left.set_ylabel("mediation score (logits)", color=BLUE)
    whole_ticks(left.xaxis)
    errors = left.twinx()
    errors.plot(column(layers, "rmse"), "s--", color=GREY)
    errors.set_ylabel("RMSE (% of the image)", color=GREY)
    errors.set_ylim(0, None)
    errors.spines["top"].set_visible(False)
    most = np.abs(column(heads, "mediation")).max() or 1
    head_map(right, heads, "mediation", "mediation score (logits)", cmap="RdBu", vmin=-most, vmax=most)
    marked = [head for head in heads if head["significant"]]
    right.plot(
        column(marked, "layer"), column(marked, "head"), "o", color="black", markeredgecolor="white", markersize=5
    )
    return figure
