"""A table of results for a paper: CSV, Markdown or LaTeX, with the mean and standard deviation over seeds."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pointing.reports.conditions import Condition
from pointing.reports.table import METRIC_HEADINGS, caveats, count_notes, decoded_greedily, named_runs
from pointing.text_files import as_csv_text
from pointing.traces.reply import MISSING

_HEADINGS = {"accuracy": "accuracy"} | METRIC_HEADINGS
_SHOWN = ("accuracy", "mean_absolute_error", "point_count_accuracy", "f1", "binding_errors")
"""The metrics of a printed table, which must fit a page. A CSV has all of them."""
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


@dataclass(frozen=True)
class ResultRow:
    """One mode of one condition on one split."""

    names: tuple[str, str, str]
    seeds: int
    examples: int
    """The mean number that a seed was scored on."""
    missing: int
    """The examples with no reply, over all seeds."""
    values: dict[str, list[float]]
    """For each metric that applies, its value for each seed."""


def result_rows(conditions: Sequence[Condition]) -> list[ResultRow]:
    rows = []
    for condition in conditions:
        grouped = condition.entries()
        for entry in (entry for run in condition.runs for entry in run.baselines):
            grouped.setdefault((entry["mode"], entry["split"]), []).append(entry)
        for (mode, split), entries in grouped.items():
            values = {key: [entry[key] for entry in entries if entry.get(key) is not None] for key in _HEADINGS}
            examples = round(statistics.mean(entry["n"] for entry in entries))
            names = condition.name, mode, split
            missing = sum(entry.get(status, 0) for entry in entries for status in MISSING)
            values = {key: found for key, found in values.items() if found}
            rows.append(ResultRow(names, len(entries), examples, missing, values))
    return rows


def as_csv(conditions: Sequence[Condition]) -> str:
    """Shares run from 0 to 1. `METRIC_sd` is empty for a single seed."""
    rows, file = result_rows(conditions), io.StringIO()
    metrics = [metric for metric in _HEADINGS if any(metric in row.values for row in rows)]
    table = csv.writer(file, lineterminator="\n")
    columns = [key + end for key in metrics for end in ("", "_sd")]
    table.writerow(["condition", "mode", "split", "seeds", "n", *columns, "missing"])
    for row in rows:
        numbers = (number for metric in metrics for number in _mean_and_sd(row.values.get(metric, [])))
        rounded = (None if number is None else round(number, 6) for number in numbers)
        table.writerow([*map(as_csv_text, row.names), row.seeds, row.examples, *rounded, row.missing])
    return file.getvalue()


def as_markdown(conditions: Sequence[Condition]) -> str:
    headings, *rows = _printed_cells(conditions, escape_markdown, " \N{PLUS-MINUS SIGN} ")
    lines = [headings, ["---"] * 3 + ["---:"] * (len(headings) - 3), *rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{table}\n{escape_markdown(' '.join(_notes(conditions)))}\n"


def as_latex(conditions: Sequence[Condition]) -> str:
    """A `tabular` for the booktabs package. Its notes are comments, for the caption."""
    headings, *rows = (" & ".join(cells) + r" \\" for cells in _printed_cells(conditions, escape_latex, r" $\pm$ "))
    columns = "lll" + "r" * (headings.count(" & ") - 2)
    comments = [f"% {_one_line(note)}" for note in [r"Needs \usepackage{booktabs}.", *_notes(conditions)]]
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", headings, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*comments, *lines, r"\end{tabular}", ""])


TABLE_FORMATS = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}


def escape_markdown(text: str) -> str:
    """An underscore inside a word is no emphasis, and is left as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def escape_latex(text: str) -> str:
    return _one_line(text).translate(_LATEX_ESCAPES)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _printed_cells(conditions: Sequence[Condition], escape: Callable[[str], str], plus_minus: str) -> list[list[str]]:
    rows = result_rows(conditions)
    metrics = [metric for metric in _SHOWN if any(metric in row.values for row in rows)]

    def cell(metric: str, values: list[float]) -> str:
        scale, digits = (1, 2) if metric == "mean_absolute_error" else (100, 1)
        numbers = (number for number in _mean_and_sd(values) if number is not None)
        return plus_minus.join(f"{scale * number:.{digits}f}" for number in numbers) or "-"

    headings = [_HEADINGS[metric] + ("" if metric == "mean_absolute_error" else " (%)") for metric in metrics]
    lines = [list(map(escape, ["condition", "mode", "split", "seeds", "n", *headings]))]
    for row in rows:
        numbers = (cell(metric, row.values.get(metric, [])) for metric in metrics)
        lines.append([*map(escape, row.names), str(row.seeds), str(row.examples), *numbers])
    return lines


def _mean_and_sd(values: list[float]) -> tuple[float | None, float | None]:
    return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None


def _notes(conditions: Sequence[Condition]) -> list[str]:
    spread = ["Figures are the mean and the sample standard deviation over seeds."]
    has_seeds = any(len(condition.runs) > 1 for condition in conditions)
    return [
        *(["Decoding is greedy."] if decoded_greedily(conditions) else []),
        *(spread if has_seeds else []),
        *caveats(conditions),
        *count_notes(named_runs(conditions)),
    ]
