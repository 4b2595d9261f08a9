"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Sequence
from typing import Any

from pointing.console import format_table
from pointing.reports.comparison import paired_table, seed_table
from pointing.reports.conditions import Condition
from pointing.reports.photos import photo_notes, verdicts
from pointing.runs.results import Results

_HEADINGS = {
    "mean_absolute_error": "MAE",
    "answered_true": "said True",
    "point_count_accuracy": "point-count accuracy",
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


def named_runs(conditions: Sequence[Condition]) -> list[tuple[str, Results]]:
    return [(it.name + f", seed {run.seed}" * (len(it.runs) > 1), run) for it in conditions for run in it.runs]


def table(conditions: Sequence[Condition], *, by: str | None = None, full: bool = True) -> list[list[str]]:
    """Headings, then a row for each mode and split, or `by` count or label. Columns that never apply are left out."""
    runs = named_runs(conditions)
    entries = [(name, entry) for name, run in runs for entry in run.entries + run.baselines]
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


def caveats(conditions: Sequence[Condition]) -> list[str]:
    """A sentence for each model that has not learnt its task, and for each cell of a sweep that is left out."""
    runs = named_runs(conditions)
    return [
        f"The {mode} model{f' of {name}' * (len(runs) > 1)} has not learnt the task "
        f"({entry['accuracy']:.1%} on {entry['split']}), "
        "so its other splits say nothing about generalisation."
        for name, run in runs
        for mode in run.models
        if (entry := run.underfit_result(mode)) is not None
    ] + [f"{cell} is left out: {reason}" for it in conditions for cell, reason in it.missing.items()]


def terminal_report(conditions: Sequence[Condition]) -> str:
    if any(len(condition.runs) > 1 for condition in conditions):
        tables = [format_table(seed_table(conditions), words=3)]
    else:
        rows = table(conditions, full=False)
        tables = [format_table(rows, words=rows[0].index("counts"))]
    if len(named_runs(conditions)) > 1 and len(tests := paired_table(conditions)) > 1:
        tables.append(format_table(tests, words=3))
    runs = named_runs(conditions)
    verdict = [verdict.text for verdict in verdicts(runs)]
    return "\n".join([*verdict, *[""] * bool(verdict), "\n\n".join(tables), *caveats(conditions), *photo_notes(runs)])


def _cell(measure: str, value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if measure == "mean_absolute_error" else f"{value:.1%}"
