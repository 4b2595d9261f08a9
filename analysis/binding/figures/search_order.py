"""Figure 4: one trace under each intervention, and how often each outcome came."""

import itertools
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from analysis.binding.search_order import AFTER_THE_DONOR, OUTCOMES
from analysis.findings import BLUE, GREY, ORANGE, Findings, Picture, Table, example_image, panels
from pointing.example import Example

_FEW = 10
_MEANINGS = (
    'After the patched point, the model "follows the donor" if it goes on from the point that it was made to speak, '
    '"returns" if it next speaks the point that was displaced, and "skips" if it speaks the one after that. It '
    '"misses the donor" if the patch moved the point, but to some other place. A swap is '
    "judged at its second patch, and only where the first took hold and the trace lasts that long."
)


def present(results: dict[str, Any], examples: Sequence[Example]) -> Findings:
    entries = results["interventions"]
    rows = [[kind, *(str(entry["outcomes"][kind]) for entry in entries)] for kind in OUTCOMES]
    return Findings(
        "The order of search",
        [_sentence(entry) for entry in entries],
        [
            Picture(
                "order.png",
                _traces([entry for entry in entries if entry["shown"]], examples),
                "Figure 4: the first trace with each intervention's usual outcome, of those that reach the donor. "
                "Numbers are the model's own order, arrows the order under the intervention, and an orange arrow "
                "leads to a patched point.",
            ),
            Picture("outcomes.png", _outcomes(entries), _MEANINGS),
        ],
        [Table("Outcomes", [["outcome", *(entry["intervention"] for entry in entries)], *rows])],
    )


def _sentence(entry: dict[str, Any]) -> str:
    counts, name = entry["outcomes"], entry["intervention"].capitalize()
    took = sum(counts[kind] for kind in AFTER_THE_DONOR)
    start = f"{name}: the model spoke the donor's point in {took} of {entry['n']} trials"
    if took < _FEW:
        return f"{start}, too few to say what follows."
    usual = max(AFTER_THE_DONOR, key=counts.__getitem__)
    paper = (
        "That is the paper's outcome."
        if usual == entry["predicted"]
        else (f"The paper's outcome ({entry['predicted']}) came {counts[entry['predicted']]} times.")
    )
    return f"{start}. Most often it then {usual} ({counts[usual]}). {paper}"


def _traces(entries: list[dict[str, Any]], examples: Sequence[Example]) -> Figure:
    figure, row = panels(len(entries), width=3.7, height=4.5)
    for axes, entry in zip(row, entries, strict=True):
        shown = entry["shown"]
        image, points = example_image(examples, shown["id"]), shown["points"]
        axes.imshow(image, extent=(0, image.width, image.height, 0), alpha=0.45, interpolation="nearest")
        patched = {shown["slot"], *([shown["donor"]] if entry["intervention"] == "swap" else [])}
        for slot, (source, target) in enumerate(itertools.pairwise(shown["order"]), 1):
            if source is not None and target is not None:
                arrow = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.2", "shrinkA": 9, "shrinkB": 9, "lw": 1.8}
                axes.annotate(
                    "", points[target], points[source], arrowprops=arrow | {"color": [BLUE, ORANGE][slot in patched]}
                )
        for number, point in enumerate(points, 1):
            badge = {"boxstyle": "circle", "facecolor": "white", "edgecolor": GREY}
            axes.annotate(str(number), point, ha="center", va="center", bbox=badge, fontsize=9)
        order = " ".join(
            ("[{}]" if slot in patched else "{}").format("?" if at is None else at + 1)
            for slot, at in enumerate(shown["order"][:15])
        )
        axes.set_title(f"{entry['intervention']}: {shown['outcome']}\n{order}", fontsize=10)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    return figure


def _outcomes(entries: list[dict[str, Any]]) -> Figure:
    figure, row = panels(len(entries), width=3.7, height=3)
    for axes, entry in zip(row, entries, strict=True):
        colors = [BLUE if kind == entry["predicted"] else GREY for kind in OUTCOMES]
        axes.bar_label(axes.barh(OUTCOMES, [entry["outcomes"][kind] for kind in OUTCOMES], color=colors), padding=2)
        axes.set(title=entry["intervention"], xlabel="trials (blue: as in the paper)", xlim=(0, 1.15 * entry["n"] or 1))
        axes.invert_yaxis()
        axes.tick_params(labelleft=axes is row[0])
    return figure
