"""How an analysis is shown, and the folder that it leaves."""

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


@dataclass(frozen=True)
class Picture:
    """`name` is a file name. A figure is saved as PNG, and bytes as they are."""

    name: str
    content: Figure | bytes
    caption: str


@dataclass(frozen=True)
class Table:
    """The first row holds the headings, and the first `words` columns are not numbers."""

    title: str
    rows: list[list[str]]
    words: int = 1


@dataclass(frozen=True)
class Findings:
    """The `summary` and the first table also go to the terminal."""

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


def cell(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}" if abs(value) < 1e6 else f"{value:.0e}"


def save_findings(folder: Path, results: dict[str, Any], findings: Findings) -> None:
    """Write the results, the pictures and the report in a folder that nobody else sees yet."""
    text = json.dumps({"format_version": FORMAT_VERSION} | results, allow_nan=False, indent=1)
    (folder / RESULTS_NAME).write_text(text + "\n", encoding="utf-8")
    pictures = []
    for picture in findings.pictures:
        data = png(picture.content) if isinstance(picture.content, Figure) else picture.content
        (folder / picture.name).write_bytes(data)
        pictures.append({"data": data, "kind": Path(picture.name).suffix[1:], "caption": picture.caption})
    page = render("analysis.html.jinja", findings=findings, pictures=pictures, results=results)
    (folder / REPORT_NAME).write_text(page, encoding="utf-8")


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
