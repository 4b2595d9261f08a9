"""How an analysis is shown, and the folder that it leaves."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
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
