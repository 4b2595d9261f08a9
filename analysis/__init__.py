"""Looks inside models: taps, and the papers' analyses as plain functions of a `Pointer` and examples."""

from typing import TYPE_CHECKING, Any

from analysis.registry import ANALYSES, function
from pointing.errors import look_up

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'analysis' has no attribute {name!r}")
    return function(_LAZY[name])
