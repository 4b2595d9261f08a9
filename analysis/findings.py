"""The contents of an analysis report, the code that saves it, and the plotting style that all figures share."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from pointing.config import FORMAT_VERSION
from pointing.errors import UserError
from pointing.example import Example
from pointing.images import decode_image
from pointing.reports.figures import png
from pointing.reports.page import render
from pointing.runs.results import REPORT_NAME, RESULTS_NAME

BLUE, ORANGE, GREEN, SKY, GREY = "#0072B2", "#D55E00", "#009E73", "#56B4E9", "#888888"


@dataclass(frozen=True)
class Picture:
    """One image of a report. `name` is its file name. A figure is saved as PNG, and bytes are written unchanged."""

    name: str
    content: Figure | bytes
    caption: str


@dataclass(frozen=True)
class Table:
    """One table of a report. The first row is the header, and the first `words` columns hold text, not numbers."""

    title: str
    rows: list[list[str]]
    words: int = 1


@dataclass(frozen=True)
class Findings:
    """Everything that a report shows. The `summary` and the first table are also printed to the terminal."""

    title: str
    summary: list[str]
    pictures: Sequence[Picture]
    tables: Sequence[Table] = field(default_factory=list)

    def figures(self) -> dict[str, Figure | Image.Image]:
        """Return the pictures by file name without suffix. Encoded images are opened with Pillow."""
        return {
            Path(picture.name).stem: (
                picture.content if isinstance(picture.content, Figure) else Image.open(io.BytesIO(picture.content))
            )
            for picture in self.pictures
        }


def example_image(examples: Sequence[Example], example_id: str) -> Image.Image:
    """Return the image of the example that the results refer to by its id."""
    images = {example.id: example.image for example in examples}
    if not (encoded := images.get(example_id)):
        raise UserError(f"`examples` has no image with the id {example_id!r}; pass the examples that were analysed")
    return decode_image(encoded)


def format_number(value: float | None) -> str:
    """Format a number for a table cell. A missing value is shown as a dash."""
    if value is None:
        return "-"
    return f"{value:z.2f}" if abs(value) < 1e6 else f"{value:.0e}"


def save_findings(folder: Path, results: dict[str, Any], findings: Findings) -> None:
    """Write `results.json`, the pictures and `report.html`. The caller is responsible for making this atomic."""
    text = json.dumps({"format_version": FORMAT_VERSION} | results, allow_nan=False, indent=1)
    (folder / RESULTS_NAME).write_text(text + "\n", encoding="utf-8")
    pictures = []
    for picture in findings.pictures:
        data = png(picture.content) if isinstance(picture.content, Figure) else picture.content
        (folder / picture.name).write_bytes(data)
        pictures.append({"data": data, "kind": Path(picture.name).suffix[1:], "caption": picture.caption})
    page = render("analysis.html.jinja", findings=findings, pictures=pictures, results=results)
    (folder / REPORT_NAME).write_text(page, encoding="utf-8")


class NotebookFigure(Figure):
    """A figure that Jupyter can display. A plain `Figure` is only displayed after pyplot has loaded a backend."""

    def _repr_png_(self) -> bytes:
        return png(self)


def figure_row(count: int, width: float = 4.8, height: float = 3.6) -> tuple[Figure, list[Any]]:
    """Create a figure with `count` axes in a row. `width` and `height` are the size of each, in inches."""
    figure = NotebookFigure(figsize=(count * width, height), layout="constrained")
    all_axes = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def use_integer_ticks(*axis_list: Any) -> None:
    for axis in axis_list:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def column(entries: Sequence[dict[str, Any]], key: str) -> np.ndarray:
    """Collect one key of a list of result entries into a float array. None becomes NaN."""
    return np.array([entry[key] for entry in entries], dtype=float)


def plot_head_heatmap(axes: Any, heads: Sequence[dict[str, Any]], key: str, label: str, **style: Any) -> None:
    """Plot `key` for every attention head, with layers on the x axis and heads on the y axis."""
    values = column(heads, key).reshape(heads[-1]["layer"] + 1, -1).T
    axes.figure.colorbar(axes.imshow(values, origin="lower", aspect="auto", **style), label=label)
    axes.set(xlabel="layer", ylabel="head")
    use_integer_ticks(axes.xaxis, axes.yaxis)
