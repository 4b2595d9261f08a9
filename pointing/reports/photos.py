"""The report's section on photos: whether the model beats the mean-count baseline, overall and for each label."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pointing.dataset.reading import VALIDATION_SPLIT
from pointing.questions import COUNTING
from pointing.reports.selection import HEADINGS, format_metric, that_apply
from pointing.runs.results import PREDICTIONS_NAME, Results, read_predictions
from pointing.scoring.baseline import MEAN_COUNT
from pointing.scoring.intervals import COVERAGE

NamedRuns = Sequence[tuple[str, Results]]

CLEAR_GAIN = 0.1
"""A model beats the baseline if its count error is lower by this share."""
FEW_PHOTOS = 20
_MAX_PANELS = 9
_ERROR = "mean_absolute_error"


@dataclass(frozen=True)
class Verdict:
    text: str
    good: bool


def verdicts(runs: NamedRuns) -> list[Verdict]:
    """A verdict for each model and split that has a mean-count baseline."""
    found = []
    for name, run, entry, baseline in _entries(runs):
        if baseline is None:
            continue
        error, guess, good = entry[_ERROR], baseline[_ERROR], _beats(entry, baseline)
        outcome = "beats" if good else "does not clearly beat" if error < guess else "does not beat"
        text = (
            f"On {entry['split']}, the {entry['mode']} model{f' of {name}' if len(runs) > 1 else ''} {outcome} always "
            f"answering the mean count: it is off by {error:.2f} on average, against {guess:.2f}."
        )
        guesses = baseline["by_label"]
        weak = [label for label, ours in _labels(entry).items() if not _beats(ours, guesses.get(label, baseline))]
        if good and weak:
            text += f" It does not clearly beat it for {', '.join(weak[:10])}{', ...' if len(weak) > 10 else ''}."
        text += _trust(entry)
        if (photos := max(scores["n"] for scores in _labels(entry).values() or [entry])) < FEW_PHOTOS:
            text += f" With only {photos} photo{'s' if photos > 1 else ''} to test on, this is a rough guide."
        if run.models[entry["mode"]].get("thresholds_chosen_on") == entry["split"]:
            text += " Its confidence threshold was chosen on this split, so expect more error on new photos."
        elif run.models[entry["mode"]].get("best") and entry["split"] == VALIDATION_SPLIT:
            text += " Its weights were chosen on this split, so expect more error on new photos."
        found.append(Verdict(text, good))
    return found


def _trust(entry: dict[str, Any]) -> str:
    """Sentences on the bias, the intervals and the photos to review, as far as the results have them."""
    text = ""
    if (bias := entry.get("bias")) is not None:
        text += f" Its bias is {bias:+.2f}."
    if (coverage := entry.get("coverage")) is not None:
        text += f" Its {COVERAGE:.0%} intervals cover {coverage:.0%} of the true counts."
    if marked := entry.get("marked_for_review"):
        text += f" It marks {marked:.0%} of the photos for review."
    return text


def label_table(runs: NamedRuns) -> list[list[str]]:
    """Headings, and then a row for each model, split and label."""
    entries = [entry for _, _, entry, _ in _entries(runs)]
    metrics = ["precision", "recall", "f1", *that_apply(("bias", "coverage", "interval_width"), entries)]
    headings = ("F1" if metric == "f1" else HEADINGS[metric] for metric in metrics)
    rows = [["run", "mode", "split", "label", "photos", "count error", "baseline's error", *headings]]
    for name, _, entry, baseline in _entries(runs):
        for label, scores in (_labels(entry) or {"all": entry}).items():
            guess = baseline and baseline["by_label"].get(label, baseline)
            errors = f"{scores[_ERROR]:.2f}", f"{guess[_ERROR]:.2f}" if guess else "-"
            others = (format_metric(metric, scores.get(metric)) for metric in metrics)
            rows.append([name, entry["mode"], entry["split"], label, str(scores["n"]), *errors, *others])
    return rows if len(runs) > 1 else [row[1:] for row in rows]


def predicted_counts(runs: NamedRuns) -> dict[str, dict[str, list[tuple[int, int]]]]:
    """For the most frequent labels, each model's (true, predicted) counts. With no answer, its points are counted."""
    pairs: defaultdict[str, defaultdict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    objects: Counter[str] = Counter()
    for name, run in runs:
        path = run.folder / PREDICTIONS_NAME
        for line in read_predictions(path) if path.is_file() else ():
            if line.get("question_type", COUNTING.name) != COUNTING.name:
                continue
            label, series = line.get("label", "all labels"), f"{line['mode']}, {line['split']}"
            pairs[label][f"{name}: {series}" if len(runs) > 1 else series].append(
                (line["expected"], line["answer"] or len(line["points"]))
            )
            objects[label] += line["expected"]
    return {label: pairs[label] for label, _ in objects.most_common(_MAX_PANELS)}


def _entries(runs: NamedRuns) -> Iterator[tuple[str, Results, dict[str, Any], dict[str, Any] | None]]:
    """Each counting result, with the baseline's on the same split."""
    for name, run in runs:
        baselines = {entry["split"]: entry for entry in run.baselines if entry["mode"] == MEAN_COUNT}
        for entry in run.entries:
            if entry.get(_ERROR) is not None:
                yield name, run, entry, baselines.get(entry["split"])


def _labels(entry: dict[str, Any]) -> dict[str, Any]:
    """The scores of each label that is counted."""
    return {label: scores for label, scores in entry["by_label"].items() if scores[_ERROR] is not None}


def _beats(scores: dict[str, Any], baseline: dict[str, Any]) -> bool:
    return scores[_ERROR] < (1 - CLEAR_GAIN) * baseline[_ERROR]
