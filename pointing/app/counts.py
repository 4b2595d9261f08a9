"""A photo's counts: the user's points, and those of the model's that the user has not replaced or removed."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy  # Its submodules load on first use.
from pydantic import BaseModel

from pointing.app.labels import Mark, PhotoLabels
from pointing.app.model import Model
from pointing.example import Answer
from pointing.inference.prediction_tables import Columns, interval_cells
from pointing.scoring.intervals import Interval
from pointing.text_files import as_csv_text


class View(BaseModel):
    """What one browser tab asks about. A question takes the place of the labels."""

    labels: list[str] = []
    thresholds: dict[str, float] = {}
    question: str = ""

    @property
    def asked(self) -> list[str]:
        return [self.question] if self.question else self.labels


@dataclass
class PhotoCounts:
    name: str
    labels: PhotoLabels | None
    source: str = "not counted"
    status: str = "ok"
    counts: dict[str, Answer | None] = field(default_factory=dict)
    suggested: dict[str, np.ndarray] = field(default_factory=dict)
    """For each label, the model's points that count, as in `Prediction.points`."""
    uncertainty: float = 0
    """The sum over the model's points of a score that is 1 at the threshold, and 0 at a confidence of 0 or 1."""
    intervals: dict[str, Interval] = field(default_factory=dict)
    """Of the counts that are the model's alone, at its calibrated threshold."""
    review: str | None = None


def count_photo(name: str, labels: PhotoLabels | None, model: Model | None, view: View) -> PhotoCounts:
    labels = None if view.question else labels
    result = PhotoCounts(name, labels, counts=dict.fromkeys(view.asked))
    if labels and labels.complete is None:
        result.source, result.counts = "corrected", {label: labels.counts[label] for label in view.labels}
        return result
    is_edited = labels and (labels.points or labels.complete or labels.rejected)
    for text in view.asked:
        if not (model and (prediction := model.predictions.get((name, text, bool(view.question))))):
            continue
        points, answer, result.review = prediction.points, prediction.answer, prediction.review
        if prediction.status != "ok":
            result.status = prediction.status
        # The points of a search, or of an answer in words, are what the model looked at.
        elif type(answer) is int and model.pointer.format.has_points and not view.question:
            threshold = view.thresholds.get(text, first := model.thresholds.get(text, model.thresholds[""]))
            middle = min(max(threshold, 0.01), 0.99) if threshold else 0.5
            result.uncertainty += float(np.nansum(np.minimum(points[:, 2] / middle, (1 - points[:, 2]) / (1 - middle))))
            points = points[~(points[:, 2] < threshold)]
            if labels:
                points = _unreviewed(points, text, labels, model.radius(text, max(labels.width, labels.height)))
            answer = len(points) + (labels.counts[text] if labels else 0)
            if (errors := model.columns.errors.get(text)) and threshold == first and not is_edited:
                result.intervals[text] = errors.interval(answer)
        result.counts[text], result.suggested[text] = answer, points
        if answer is not None:
            result.source = "partly corrected" if is_edited else "model"
    return result


def _unreviewed(points: np.ndarray, label: str, labels: PhotoLabels, radius: float) -> np.ndarray:
    rejected, marks = set(labels.rejected), (Mark(x, y, label) for x, y, _ in points.tolist())
    points = points[np.array([it not in rejected and not labels.is_done_at(it) for it in marks], dtype=bool)]
    if own := [(it.x, it.y) for it in labels.points if it.label == label]:
        return points[scipy.spatial.KDTree(own).query(points[:, :2])[0] > radius]
    return points


def counts_table(photos: Iterable[PhotoCounts], view: View, model: Model | None) -> str:
    """A row for each photo, with a column for each label. An empty cell is a count that is not known."""
    known = model.columns if model and not view.question else Columns((), {}, reviews=False)
    columns = known.for_labels(view.asked)

    def row(photo: PhotoCounts) -> list[Any]:
        bounds = interval_cells(map(photo.intervals.get, columns.errors))
        review = [photo.review] * known.reviews
        return [photo.name, photo.source, photo.status, *photo.counts.values(), *bounds, *review]

    header = columns.header(("image", "source", "status"), [*columns.bounds, *["review"] * known.reviews])
    return _as_csv([header, *map(row, photos)])


def points_table(photos: Iterable[PhotoCounts], view: View) -> str:
    def rows(photo: PhotoCounts) -> Iterator[list[Any]]:
        for point in photo.labels.points if photo.labels else ():
            yield [photo.name, point.label, point.x, point.y, None, "user"]
        for text, points in photo.suggested.items():
            for x, y, confidence in points.tolist() if photo.counts[text] is not None else ():
                yield [photo.name, text, x, y, None if np.isnan(confidence) else round(confidence, 3), "model"]

    header = ["image", "question" if view.question else "label", "x", "y", "confidence", "source"]
    return _as_csv([header, *(row for photo in photos for row in rows(photo))])


def _as_csv(rows: Iterable[Sequence[Any]]) -> str:
    csv.writer(text := io.StringIO()).writerows([as_csv_text(c) if isinstance(c, str) else c for c in r] for r in rows)
    return text.getvalue()
