"""What a report shows: which metrics, which splits, and the key that they are broken down by."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pointing.errors import UserError, look_up
from pointing.questions import TEXT_ANSWER
from pointing.reports.conditions import Condition
from pointing.scoring.breakdown import check_key

Entry = dict[str, Any]

HEADINGS = {
    "accuracy": "accuracy",
    "mask_accuracy": "mask accuracy",
    "mean_absolute_error": "MAE",
    "bias": "bias",
    "coverage": "coverage",
    "interval_width": "interval width",
    "marked_for_review": "to review",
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
    "inconsistent": "inconsistent",
    "tokens": "tokens",
    "seconds": "seconds",
}
DECIMALS = {"mean_absolute_error": 2, "bias": 2, "interval_width": 1, "tokens": 1, "seconds": 3}
"""The metrics that are not shares, with the decimals that they are shown to."""
OVERALL = ""
"""The group that is a whole split."""


@dataclass(frozen=True)
class Selection:
    """What is left empty is chosen to suit the results."""

    metrics: Sequence[str] = ()
    splits: Sequence[str] = ()
    by: str | None = None

    def check(self, conditions: Sequence[Condition]) -> None:
        """Refuse a split, a metric or a key that the results do not have."""
        for split in self.splits:
            look_up("split", split, {entry["split"]: entry for entry in Selection().entries(conditions)})
        entries = self.entries(conditions)
        for metric in self.metrics:
            if metric not in (known := that_apply(HEADINGS, entries)):
                raise UserError(f"these results have no metric {metric!r}, only {', '.join(known)}")
        if self.by is not None:
            check_key(self.by, entries)

    def with_default_key(self, conditions: Sequence[Condition]) -> "Selection":
        """Results against masks are listed for each `category`, as their benchmarks are published."""
        entries = self.entries(conditions)
        has_categories = any(entry.get("by_category") and entry.get("mask_accuracy") is not None for entry in entries)
        return replace(self, by="category") if has_categories and self.by is None else self

    def includes(self, entry: Entry) -> bool:
        return not self.splits or entry["split"] in self.splits

    def entries(self, conditions: Sequence[Condition]) -> list[Entry]:
        return [entry for one in conditions for run in one.runs for entry in run.entries if self.includes(entry)]

    def groups(self, entry: Entry) -> dict[str, Entry]:
        """The metrics of the whole split, and then those of each group."""
        groups = entry.get(f"by_{self.by}", {}) if self.by is not None else {}
        return {OVERALL: entry} | groups if self.includes(entry) else {}

    def shown(self, conditions: Sequence[Condition], default: Iterable[str] = HEADINGS) -> list[str]:
        """The chosen metrics, or else the main one and those of `default` that apply."""
        entries = self.entries(conditions)
        main = "mask_accuracy" if entries and all(map(is_scored_by_masks, entries)) else "accuracy"
        return list(dict.fromkeys(self.metrics or that_apply([main, *default], entries)))


EVERYTHING = Selection()


def is_scored_by_masks(entry: Entry) -> bool:
    """Whether the split's questions ask only where something is, so that their answers are the points."""
    is_words = entry.get("question_type") == TEXT_ANSWER.name
    return entry.get("mask_accuracy") is not None and not entry["by_count"] and not is_words


def format_metric(metric: str, value: float | None, percent: str = "%") -> str:
    if value is None:
        return "-"
    return f"{value:.{DECIMALS[metric]}f}" if metric in DECIMALS else f"{100 * value:.1f}{percent}"


def format_group(group: str) -> str:
    """A user's text as one short line, which holds nothing that a terminal would obey."""
    text = "".join(character if character.isprintable() else " " for character in group)
    return (text if len(text) <= 60 else f"{text[:57]}...") or "all"


def that_apply(metrics: Iterable[str], entries: Sequence[Entry]) -> list[str]:
    return [metric for metric in metrics if any(entry.get(metric) is not None for entry in entries)]
