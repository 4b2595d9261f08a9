"""The analyses by name. To add one, write its function and its figures, and list them here."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Analysis:
    """Functions are named as `module:function` below `analysis`, so that the list is read without torch."""

    summary: str
    measure: str
    """(pointer, examples, **settings) to plain data. Its keyword-only parameters are the keys of `--config`."""
    present: str
    """(results, examples) to `Findings`."""
    scenes: str
    """(pointer, rows, seed) to examples."""
    rows: int
    """How many examples it takes by default. 0: it makes its own."""
    every_split: bool = False
    """Whether it takes that many from every test split of a dataset, and not only from the first."""
    trace: str | None = None
    """How a model that Pointing did not train is asked, if not in its family's way of pointing."""


def _on_boards(summary: str, name: str, rows: int) -> Analysis:
    figures, scenes = f"bottleneck.figures.{name}:present", "bottleneck.scenes:boards_and_strings"
    return Analysis(summary, f"bottleneck.{name}:{name}", figures, scenes, rows, every_split=True, trace="verified")


ANALYSES = {
    "centroids": Analysis(
        "does attention go where the model points?",
        "binding.centroids:centroids",
        "binding.figures.centroids:present",
        "binding.scenes:familiar_scenes",
        200,
    ),
    "search-heads": Analysis(
        "which heads decide where it points?",
        "binding.search_heads:search_heads",
        "binding.figures.search_heads:present",
        "binding.scenes:familiar_scenes",
        300,
    ),
    "search-order": Analysis(
        "how does it go on after pointing out of turn?",
        "binding.search_order:search_order",
        "binding.figures.search_order:present",
        "binding.scenes:familiar_scenes",
        200,
    ),
    "rsa": Analysis(
        "are objects coded by their features, or as wholes?",
        "binding.rsa:rsa",
        "binding.figures.rsa:present",
        "binding.scenes:mixed_scenes",
        100,
    ),
    "interference": Analysis(
        "do distractors like the target draw attention?",
        "binding.interference:interference",
        "binding.figures.interference:present",
        "binding.scenes:search_scenes",
        100,
    ),
    "hidden-number": _on_boards("do the patches hold a count that the model cannot say?", "hidden_number", 400),
    "steering": _on_boards("does hiding k probed stones lower the answer by k?", "steering", 400),
    "errors": _on_boards("where do wrong counts land?", "errors", 400),
    "circuits": _on_boards("do counting in text and in images need the same heads?", "circuits", 200),
    "countscope": Analysis(
        "what count does each item hold, and can it be moved?",
        "countscope.experiments:run_experiments",
        "countscope.figures:present",
        "countscope.experiments:traced_scenes",
        0,
    ),
}


def function(name: str) -> Callable[..., Any]:
    module, attribute = name.split(":")
    return getattr(importlib.import_module(f"analysis.{module}"), attribute)
