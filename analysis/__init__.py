"""Looks inside models: taps, and the papers' analyses as plain functions of a `Pointer` and examples."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from analysis.registry import ANALYSES, function
from pointing.errors import UserError, look_up

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL import Image

    from analysis.binding.centroids import centroids
    from analysis.binding.interference import interference
    from analysis.binding.rsa import rsa
    from analysis.binding.search_heads import search_heads
    from analysis.binding.search_order import search_order
    from analysis.bottleneck.circuits import circuits
    from analysis.bottleneck.errors import errors
    from analysis.bottleneck.hidden_number import hidden_number
    from analysis.bottleneck.steering import steering
    from analysis.taps import Recording, Rows, Tap
    from pointing import Example, Pointer

__all__ = [
    "Recording",
    "Rows",
    "Tap",
    "centroids",
    "circuits",
    "errors",
    "figures_for",
    "hidden_number",
    "interference",
    "rsa",
    "scenes_for",
    "search_heads",
    "search_order",
    "steering",
]

# Imported on first use, so that `pointing analyze --help` starts without torch.
_LAZY = {name: f"taps:{name}" for name in ("Recording", "Rows", "Tap")} | {
    name: entry.measure for entry in ANALYSES.values() if (name := entry.measure.split(":")[1]) in __all__
}


def scenes_for(name: str, pointer: "Pointer", rows: int | None = None, seed: int = 0) -> "list[Example]":
    """The scenes that `pointing analyze NAME` generates for a model."""
    entry = look_up("analysis", name.replace("_", "-"), ANALYSES)
    return function(entry.scenes)(pointer, rows or entry.rows, seed)


def figures_for(
    name: str, results: dict[str, Any], examples: "Sequence[Example]" = ()
) -> "dict[str, Figure | Image.Image]":
    """Draw the figures that `pointing analyze NAME` saves, without writing any file.

    Args:
        name: The name of the analysis, such as `"centroids"` or `"countscope"`.
        results: What the analysis function returned, or the contents of its `results.json`.
        examples: The examples that were analysed. `centroids`, `search-order` and `errors` require them.

    Returns:
        A dict from figure name (the file name without its suffix) to a matplotlib `Figure`, or to a Pillow image
        for raster strips and animations. Jupyter displays either kind as the last expression of a cell.

    Raises:
        UserError: If the name is unknown, or the results or examples do not belong to this analysis.

    Example:
        >>> results = analysis.centroids(pointer, examples)
        >>> analysis.figures_for("centroids", results, examples)["rmse"].savefig("rmse.pdf")
    """
    entry = look_up("analysis", name.replace("_", "-"), ANALYSES)
    if not isinstance(results, dict):
        raise UserError(f"`results` must be the dict that the analysis returned, not a {type(results).__name__}")
    try:
        findings = function(entry.present)(results, examples)
    except KeyError as error:
        raise UserError(f"these are not results of the analysis {name}: the key {error} is missing") from error
    return findings.figures()


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'analysis' has no attribute {name!r}")
    return function(_LAZY[name])
