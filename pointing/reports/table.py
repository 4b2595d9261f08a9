"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Sequence
from typing import Any

from pointing.console import align
from pointing.results import Results

_HEADINGS = {
    "mean_absolute_error": "MAE",
    "answered_true": "said True",
    "point_count_accuracy": "no. of points",
    "precision": "precision",
    "recall": "recall",
    "f1": "point F1",
    "shape_accuracy": "shape",
    "color_accuracy": "colour",
    "binding_errors": "binding errors",
    "malformed": "malformed",
    "truncated": "truncated",
}
_ONLY_IN_FULL = ("precision", "recall", "shape_accuracy", "color_accuracy")


def run_names(runs: Sequence[Results]) -> list[str]:
    """Each run's folder name, or its path where names repeat."""
    names = [run.folder.resolve().name for run in runs]
    return names if len(set(names)) == len(names) else [str(run.folder) for run in runs]


def table(runs: Sequence[Results], *, by: str | None = None, full: bool = True) -> list[list[str]]:
    """Headings, then a row for each mode and split, or `by` count or label. Columns that never apply are left out."""
    entries = [
        (name, entry) for name, run in zip(run_names(runs), runs, strict=True) for entry in run.results + run.baselines
    ]
    measures = [
        measure
        for measure in _HEADINGS
        if (full or measure not in _ONLY_IN_FULL) and any(entry.get(measure) is not None for _, entry in entries)
    ]
    rows = [
        ["run", "mode", "split", by or "counts", "n", "accuracy", "95% interval", *map(_HEADINGS.__getitem__, measures)]
    ]
    for name, entry in entries:
        counts = list(entry["by_count"])
        groups = entry.get(f"by_{by}", {}) if by else {"-".join(dict.fromkeys([counts[0], counts[-1]])): entry}
        for group, scores in groups.items():
            interval = "{:.1%}-{:.1%}".format(*scores["interval"]).replace("%", "", 1)
            numbers = [str(scores["n"]), f"{scores['accuracy']:.1%}", interval]
            numbers += [_cell(measure, scores.get(measure)) for measure in measures]
            rows.append([name, entry["mode"], entry["split"], group, *numbers])
    return rows if len(runs) > 1 else [row[1:] for row in rows]


def caveats(runs: Sequence[Results]) -> list[str]:
    """A sentence for each model that has not learnt its task."""
    return [
        f"The {mode} model{f' of {name}' * (len(runs) > 1)} has not learnt the task "
        f"({entry['accuracy']:.1%} on {entry['split']}), "
        "so its other splits say nothing about generalisation."
        for name, run in zip(run_names(runs), runs, strict=True)
        for mode in run.models
        if (entry := run.unlearnt(mode)) is not None
    ]


def terminal_table(runs: Sequence[Results]) -> str:
    rows = table(runs, full=False)
    return "\n".join([align(rows, words=rows[0].index("counts")), *caveats(runs)])


def _cell(measure: str, value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if measure == "mean_absolute_error" else f"{value:.1%}"
