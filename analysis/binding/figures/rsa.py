"""Figure 2a-c, and the fit of each model by layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from analysis.binding.rsa import SHARING, ideal_models
from analysis.findings import BLUE, GREEN, GREY, ORANGE, SKY, Findings, Picture, Table, column, panels, whole_ticks
from pointing.example import Example


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    layers = results["layers"]
    first, wins = layers[0], sum(entry["compositional"] > entry["conjunctive"] for entry in layers)
    rows = [
        [
            str(it["layer"]),
            *(f"{value:.3f}" for value in (it["compositional"], it["conjunctive"], *it["sharing"].values())),
        ]
        for it in layers
    ]
    return Findings(
        "Representational similarity",
        [
            f"As they leave the vision tower, the embeddings of {results['objects']} objects of "
            f"{len(results['conjunctions'])} conjunctions fit the compositional model with r = "
            f"{first['compositional']:.3f}, and the conjunctive one with r = {first['conjunctive']:.3f}.",
            f"The compositional model fits better at {wins} of {len(layers)} depths.",
        ],
        [
            Picture(
                "similarity.png",
                _matrices(results),
                "Figure 2a-c. Rows are grouped by colour, and run through the shapes. Observed values are cosines "
                "between centred means from two separate halves of the images.",
            ),
            Picture("layers.png", _by_layer(layers), "Layer 0 is the decoder's input, and the last is its output."),
        ],
        [Table("By layer", [["layer", "compositional", "conjunctive", *(f"share {it}" for it in SHARING)], *rows])],
    )


def _matrices(results: dict[str, Any]) -> Figure:
    kinds = [(color, shape) for color, shape in results["conjunctions"]]
    matrices = ideal_models(kinds) | {"observed": np.array(results["similarity"])}
    colors = [color for color, _ in kinds]
    middles = {color: colors.index(color) + (colors.count(color) - 1) / 2 for color in colors}
    figure, row = panels(3, width=3.8, height=3.5)
    for axes, (name, matrix) in zip(row, matrices.items(), strict=True):
        shown = axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1)
        axes.set(title=name, xticks=[])
        axes.set_yticks(list(middles.values()), list(middles), fontsize=8)
    figure.colorbar(shown, ax=row, label="similarity", shrink=0.85)
    return figure


def _by_layer(layers: list[dict[str, Any]]) -> Figure:
    figure, (left, right) = panels(2)
    for name, color in (("compositional", BLUE), ("conjunctive", ORANGE)):
        left.plot(column(layers, name), "o-", color=color, label=name, markersize=4)
    for name, color in zip(SHARING, (BLUE, GREEN, SKY, GREY), strict=True):
        right.plot([entry["sharing"][name] for entry in layers], "o-", color=color, label=f"share {name}", markersize=4)
    for axes, label in ((left, "correlation with the model"), (right, "mean similarity")):
        axes.set(xlabel="layer", ylabel=label)
        axes.legend(frameon=False)
        whole_ticks(axes.xaxis)
    return figure
