"""The look that the analyses' figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pointing.reports.figures import png

BLUE, ORANGE, GREEN, SKY, GREY = "#0072B2", "#D55E00", "#009E73", "#56B4E9", "#888888"


class NotebookFigure(Figure):
    """A figure that Jupyter can display. A plain `Figure` is only displayed after pyplot has loaded a backend."""

    def _repr_png_(self) -> bytes:
        return png(self)


def panels(count: int, width: float = 4.8, height: float = 3.6) -> tuple[Figure, list[Any]]:
    """A row of axes."""
    figure = NotebookFigure(figsize=(count * width, height), layout="constrained")
    row = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def whole_ticks(*axis: Any) -> None:
    for own in axis:
        own.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def column(entries: Sequence[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([entry[key] for entry in entries], dtype=float)


def head_map(axes: Any, heads: Sequence[dict[str, Any]], key: str, label: str, **style: Any) -> None:
    """A value for each head, with layers across."""
    values = column(heads, key).reshape(heads[-1]["layer"] + 1, -1).T
    axes.figure.colorbar(axes.imshow(values, origin="lower", aspect="auto", **style), label=label)
    axes.set(xlabel="layer", ylabel="head")
    whole_ticks(axes.xaxis, axes.yaxis)
