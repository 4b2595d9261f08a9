"""Interpretability tools: activation taps, and the papers' analyses as functions of a `Pointer` and examples."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from analysis.registry import ANALYSES, import_object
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

# These are imported on first use, so that `pointing analyze --help` starts without torch.
_LAZY_IMPORTS = {
    path.split(":")[1]: path
    for path in ("taps:Recording", "taps:Rows", "taps:Tap", *(entry.compute for entry in ANALYSES.values()))
}


def scenes_for(name: str, pointer: "Pointer", rows: int | None = None, seed: int = 0) -> "list[Example]":
    """Generate the scenes that `pointing analyze NAME` uses when no dataset is given.

    Args:
        name: The name of the analysis, such as `"centroids"` or `"search-heads"`.
        pointer: The model. The scenes resemble its training data if possible, and otherwise those of the paper.
        rows: The number of scenes. The default depends on the analysis. The bottleneck analyses get this many boards
            and this many strings.
        seed: The seed of the scene generator.

    Returns:
        The examples to pass to the analysis function.

    Example:
        >>> examples = analysis.scenes_for("centroids", pointer, rows=50)
    """
    entry = look_up("analysis", name.replace("_", "-"), ANALYSES)
    return import_object(entry.scenes)(pointer, rows or entry.default_limit, seed)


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
        findings = import_object(entry.build_findings)(results, examples)
    except KeyError as error:
        raise UserError(f"these are not results of the analysis {name}: the key {error} is missing") from error
    return findings.figures()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'analysis' has no attribute {name!r}")
    return import_object(_LAZY_IMPORTS[name])
