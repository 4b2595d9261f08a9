"""The registry of analyses. To add an analysis, write its function and its figures, and list them here."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Analysis:
    """A registry entry.

    Functions are given as `module:function` paths below `analysis`, so that the registry imports without torch.

    Attributes:
        summary: The line that `pointing analyze --help` shows.
        compute: A function from `(pointer, examples, **settings)` to JSON-serialisable results. Its keyword-only
            parameters are the keys of `--config`.
        build_findings: A function from `(results, examples)` to `Findings`.
        scenes: A function from `(pointer, rows, seed)` to generated examples.
        default_limit: The default number of examples, or 0 if the analysis creates its own inputs.
        all_splits: Whether examples are taken from every test split of a dataset, instead of only the first.
        trace: The default trace format for a model that Pointing did not train. With None, the model family's
            native pointing format is used.
    """

    summary: str
    compute: str
    build_findings: str
    scenes: str
    default_limit: int
    all_splits: bool = False
    trace: str | None = None


def _bottleneck_analysis(summary: str, name: str, default_limit: int) -> Analysis:
    return Analysis(
        summary,
        f"bottleneck.{name}:{name}",
        f"bottleneck.figures.{name}:build_findings",
        "bottleneck.scenes:boards_and_strings",
        default_limit,
        all_splits=True,
        trace="verified",
    )


ANALYSES = {
    "centroids": Analysis(
        "compare attention centroids with the predicted points",
        "binding.centroids:centroids",
        "binding.figures.centroids:build_findings",
        "binding.scenes:in_distribution_scenes",
        200,
    ),
    "search-heads": Analysis(
        "find the attention heads that determine where the model points",
        "binding.search_heads:search_heads",
        "binding.figures.search_heads:build_findings",
        "binding.scenes:in_distribution_scenes",
        300,
    ),
    "search-order": Analysis(
        "patch one point of a trace and see how the model continues",
        "binding.search_order:search_order",
        "binding.figures.search_order:build_findings",
        "binding.scenes:in_distribution_scenes",
        200,
    ),
    "rsa": Analysis(
        "test whether object embeddings are compositional or conjunctive",
        "binding.rsa:rsa",
        "binding.figures.rsa:build_findings",
        "binding.scenes:mixed_scenes",
        100,
    ),
    "interference": Analysis(
        "measure attention to distractors that resemble the target",
        "binding.interference:interference",
        "binding.figures.interference:build_findings",
        "binding.scenes:search_scenes",
        100,
    ),
    "hidden-number": _bottleneck_analysis("probe the image tokens for the count", "hidden_number", 400),
    "steering": _bottleneck_analysis("mask k probed stones and test whether the answer drops by k", "steering", 400),
    "errors": _bottleneck_analysis("describe the distribution of wrong counts", "errors", 400),
    "circuits": _bottleneck_analysis("compare the heads needed for counting in text and in images", "circuits", 200),
    "countscope": Analysis(
        "decode and patch the latent count of each item",
        "countscope.experiments:run_experiments",
        "countscope.figures:build_findings",
        "countscope.experiments:trace_experiment_scenes",
        0,
    ),
}


def import_object(path: str) -> Callable[..., Any]:
    """Import a function or class from its `module:name` path below `analysis`."""
    module, name = path.split(":")
    return getattr(importlib.import_module(f"analysis.{module}"), name)
