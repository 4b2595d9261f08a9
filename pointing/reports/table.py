"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Sequence

from pointing.console import format_table
from pointing.reports.comparison import paired_table, seed_table
from pointing.reports.conditions import Condition
from pointing.reports.photos import NamedRuns, verdicts
from pointing.reports.selection import EVERYTHING, HEADINGS, Entry, Selection, format_group, format_metric
from pointing.runs.results import Results
from pointing.traces.reply import COUNTED_BY

_ONLY_IN_FULL = ("precision", "recall", "shape_accuracy", "color_accuracy", "inconsistent")
_IN_THE_VERDICT = ("bias", "coverage", "interval_width", "marked_for_review")
"""The section on photos gives these, so the table has them only if they are asked for."""


def named_runs(conditions: Sequence[Condition]) -> list[tuple[str, Results]]:
    return [
        (f"{condition.name}, seed {run.seed}" if len(condition.runs) > 1 else condition.name, run)
        for condition in conditions
        for run in condition.runs
    ]


def table(conditions: Sequence[Condition], selection: Selection = EVERYTHING, full: bool = True) -> list[list[str]]:
    """Headings, then a row for each run, mode, split and group. Columns that never apply are left out."""
    runs, by = named_runs(conditions), selection.by
    left_out = _IN_THE_VERDICT + (() if full else _ONLY_IN_FULL)
    metrics = selection.shown(conditions, [metric for metric in HEADINGS if metric not in left_out])
    has_groups = bool(by) or any(entry["by_count"] for entry in selection.entries(conditions))
    headings = ["run", "mode", "split", *([format_group(by or "counts")] if has_groups else []), "n"]
    for metric in metrics:
        headings += [HEADINGS[metric], "95% interval"] if metric == "accuracy" else [HEADINGS[metric]]
    rows = [headings]
    for name, entry in ((name, entry) for name, run in runs for entry in run.entries + run.baselines):
        for group, scores in selection.groups(entry).items():
            groups = [format_group(group) if by else _count_range(entry)] if has_groups else []
            cells = (cell for metric in metrics for cell in _cells(metric, scores))
            rows.append([name, entry["mode"], entry["split"], *groups, str(scores["n"]), *cells])
    return rows if len(runs) > 1 else [row[1:] for row in rows]


def seed_tables(conditions: Sequence[Condition], selection: Selection) -> list[list[list[str]]]:
    """A table for each chosen metric, or for the main one. There is none unless a condition has several seeds."""
    has_seeds = any(len(condition.runs) > 1 for condition in conditions)
    return [seed_table(conditions, selection, metric) for metric in selection.shown(conditions, ()) if has_seeds]


def text_columns(rows: Sequence[Sequence[str]]) -> int:
    """How many columns come before the numbers."""
    return next(index for index, heading in enumerate(rows[0]) if heading in ("counts", "n", "seeds"))


def caveats(conditions: Sequence[Condition]) -> list[str]:
    """A sentence for each model that has not learnt its task, and for whatever is left out of the results."""
    runs = named_runs(conditions)

    def model(name: str, mode: str) -> str:
        return f"The {mode} model{f' of {name}' if len(runs) > 1 else ''}"

    underfit = [
        f"{model(name, mode)} has not learnt the task ({entry['accuracy']:.1%} on {entry['split']}), "
        "so its other splits say nothing about generalisation."
        for name, run in runs
        for mode in run.models
        if (entry := run.underfit_result(mode)) is not None
    ]
    failed = [
        f"{model(name, entry['mode'])} has no reply to {entry[key]} examples of {entry['split']}{reason}, "
        + ("which count as wrong." if "missing" in entry else "and they are left out of its scores.")
        for name, run in runs
        for entry in run.entries
        for key, reason in (("failed", ""), ("unreadable", " whose images are unreadable"))
        if entry.get(key)
    ]
    missing = [f"{cell} is left out: {why}" for condition in conditions for cell, why in condition.missing.items()]
    partly = dict.fromkeys(
        f"{entry['partly_labelled']} of the {entry['n']} examples of {entry['split']} are partly labelled, and are "
        "counted and scored only in their labelled regions."
        for _, run in runs
        for entry in run.entries
        if entry.get("partly_labelled")
    )
    return [*underfit, *failed, *partly, *missing]


def decoded_greedily(conditions: Sequence[Condition]) -> bool:
    """Whether Pointing decoded every reply. Of another tool's replies, only their hash is known."""
    models = (model for _, run in named_runs(conditions) for model in run.evaluation["models"].values())
    return all("replies" not in model or "max_new_tokens" in model for model in models)


def count_notes(runs: NamedRuns) -> list[str]:
    """A sentence for each mode whose answers, on some splits or on all, are not totals that it stated."""
    splits: dict[str, dict[str, dict[str, None]]] = {}
    for entry in (entry for _, run in runs for entry in run.entries):
        splits.setdefault(entry["mode"], {}).setdefault(entry.get("counted_by", ""), {})[entry["split"]] = None
    return [
        ("The" if len(by_source) == 1 else f"On {', '.join(names)}, the")
        + f" {mode} model's count is {COUNTED_BY[source]}."
        for mode, by_source in splits.items()
        for source, names in by_source.items()
        if source in COUNTED_BY
    ]


def terminal_report(conditions: Sequence[Condition], selection: Selection = EVERYTHING) -> str:
    runs, selection = named_runs(conditions), selection.with_default_key(conditions)
    found = seed_tables(conditions, selection) or [table(conditions, selection, full=False)]
    if len(runs) > 1 and len(tests := paired_table(conditions, selection)) > 1:
        found.append(tests)
    tables = [format_table(rows, text_columns(rows)) for rows in found]
    verdict = "\n".join(verdict.text for verdict in verdicts(runs))
    return "\n".join(["\n\n".join(filter(None, [verdict, *tables])), *caveats(conditions), *count_notes(runs)])


def _count_range(entry: Entry) -> str:
    counts = list(entry["by_count"])
    return "-".join(dict.fromkeys(counts[:1] + counts[-1:])) or "-"


def _cells(metric: str, scores: Entry) -> list[str]:
    interval = "{:.1%}-{:.1%}".format(*scores["interval"]).replace("%", "", 1)
    return [format_metric(metric, scores.get(metric)), *([interval] if metric == "accuracy" else [])]
