"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Sequence
from typing import Any

from pointing.console import align
from pointing.results import Results

_HEADINGS = {
    "mean_absolute_error": "MAE",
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


def table(runs: Sequence[Results], *, by_count: bool = False, full: bool = True) -> list[list[str]]:
    """Headings, then a row for each mode and split, or each count too. Columns that never apply are left out."""
    entries = [(name, entry) for name, run in zip(run_names(runs), runs, strict=True) for entry in run.results]
    measures = [
        measure
        for measure in _HEADINGS
        if (full or measure not in _ONLY_IN_FULL) and any(entry[measure] is not None for _, entry in entries)
    ]
    rows = [["run", "mode", "split", "counts", "n", "accuracy", "95% interval", *(_HEADINGS[m] for m in measures)]]
    for name, entry in entries:
        counts = list(entry["by_count"])
        groups = entry["by_count"] if by_count else {"-".join(dict.fromkeys([counts[0], counts[-1]])): entry}
        for group, scores in groups.items():
            interval = "{:.1%}-{:.1%}".format(*scores["interval"]).replace("%", "", 1)
            start = [
                name,
                entry["mode"],
                entry["split"],
                group,
                str(scores["n"]),
                f"{scores['accuracy']:.1%}",
                interval,
            ]
            rows.append([*start, *(_cell(measure, scores[measure]) for measure in measures)])
    return rows if len(runs) > 1 else [row[1:] for row in rows]


def terminal_table(runs: Sequence[Results]) -> str:
    rows = table(runs, full=False)
    return align(rows, words=rows[0].index("counts"))


def _cell(measure: str, value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if measure == "mean_absolute_error" else f"{value:.1%}"
