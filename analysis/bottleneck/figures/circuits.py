"""Figure 6: each modality's critical heads."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from analysis.findings import ORANGE, Findings, Picture, Table, column, head_map, panels
from pointing.example import Example
from pointing.runs.results import MIN_ID_ACCURACY


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    kinds = results["modalities"]
    summary = [
        f"The two sets share {results['shared']} of the model's {len(kinds[0]['heads'])} heads. Random sets "
        f"of their sizes share {results['shared_by_chance']:.1f}, and so few with a chance of "
        f"{results['p_value']:.2f}."
    ]
    summary += [
        f"The model counts only {it['accuracy']:.0%} right in {it['modality']}, so that set means little."
        for it in kinds
        if it["accuracy"] < MIN_ID_ACCURACY
    ]
    rows = [
        [
            it["modality"],
            " ".join(f"{head['layer']}.{head['head']}" for head in it["heads"] if head["critical"]) or "none",
            *(str(it["n"]), f"{it['accuracy']:.1%}", f"{it['pruned_accuracy']:.1%}"),
        ]
        for it in kinds
    ]
    return Findings(
        "Counting circuits",
        summary,
        [
            Picture(
                "circuits.png",
                _figure(kinds),
                "Figure 6. Heads are dropped from the last layer down. Dots mark those that had to stay.",
            )
        ],
        [Table("Critical heads", [["modality", "layer.head", "n", "accuracy", "pruned"], *rows], 2)],
    )


def _figure(kinds: list[dict[str, Any]]) -> Figure:
    figure, row = panels(len(kinds))
    for axes, kind in zip(row, kinds, strict=True):
        head_map(axes, kind["heads"], "loss", "accuracy lost without the head", cmap="Blues", vmin=0, vmax=1)
        critical = [head for head in kind["heads"] if head["critical"]]
        axes.plot(column(critical, "layer"), column(critical, "head"), "o", color=ORANGE)
        axes.set_title(kind["modality"])
    return figure
