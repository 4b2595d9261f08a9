"""The measures of a split. A malformed or truncated reply stays in every denominator."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import scipy

from pointing.example import Example, SceneObject
from pointing.scoring.matching import DEFAULT_RULE, HitRule, match_points
from pointing.traces import Point, TraceFormat
from pointing.traces.reply import Reply

MAX_LABELS = 100


def score_split(
    answered: Iterable[tuple[Example, Reply]], trace_format: TraceFormat, rule: HitRule = DEFAULT_RULE
) -> dict[str, Any]:
    """The measures over all rows, and the same for each true count and each label. None: does not apply.

    `by_label` is empty if there is one label, or more than `MAX_LABELS`.
    """
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)
    labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for example, reply in answered:
        tally = _tally(example, reply, trace_format, rule)
        counts[example.count].update(tally)
        labels[example.query].update(tally)
    return _measures(sum(counts.values(), Counter())) | {
        "by_count": {str(count): _measures(counts[count]) for count in sorted(counts)},
        "by_label": {label: _measures(labels[label]) for label in sorted(labels) if 1 < len(labels) <= MAX_LABELS},
    }


def wilson_interval(successes: int, trials: int) -> list[float]:
    """The 95% Wilson interval of a proportion. Unlike the normal approximation, it has a width at 0% and at 100%."""
    interval = scipy.stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return [round(float(bound), 9) for bound in interval]


def _tally(example: Example, reply: Reply, trace_format: TraceFormat, rule: HitRule) -> Counter[str]:
    tally = Counter({"n": 1, reply.status: 1, "correct": int(reply.is_correct(example.answer))})
    if example.is_search:
        tally.update(searches=1, said_true=int(reply.answer is True))
    else:
        # A reply with no answer is taken to have found nothing.
        tally.update(counts=1, error=abs((reply.answer or 0) - example.answer))
    if not trace_format.has_points:
        return tally
    route = example.route
    expected = example.count if example.objects is None else len(route)
    tally.update(pointing=1, right_number=int(reply.status == "ok" and len(reply.points) == expected))
    if example.objects is None:
        return tally
    pairs = match_points(reply.points, route, example.size, rule)
    tally.update(points=len(reply.points), objects=len(route), hits=len(pairs))
    for point, item in pairs if trace_format.describes else ():
        tally.update(_description_tally(reply.points[point], route[item], example.objects))
    return tally


def _description_tally(said: Point, item: SceneObject, scene: tuple[SceneObject, ...]) -> dict[str, int]:
    """A binding error is a wrong description made only of features that the scene does hold."""
    if item.shape is None or item.color is None:
        return {}
    shape, color = said.shape == item.shape, said.color == item.color
    borrowed = any(other.shape == said.shape for other in scene) and any(other.color == said.color for other in scene)
    return {
        "described": 1,
        "shape": int(shape),
        "color": int(color),
        "misbound": int(borrowed and not (shape and color)),
    }


def _measures(tally: Counter[str]) -> dict[str, Any]:
    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    rows, hits = tally["n"], tally["hits"]
    return {
        "n": rows,
        "accuracy": tally["correct"] / rows,
        "interval": wilson_interval(tally["correct"], rows),
        "mean_absolute_error": share(tally["error"], tally["counts"]),
        "answered_true": share(tally["said_true"], tally["searches"]),
        "point_count_accuracy": share(tally["right_number"], tally["pointing"]),
        "precision": share(hits, tally["points"]),
        "recall": share(hits, tally["objects"]),
        "f1": share(2 * hits, tally["points"] + tally["objects"]),
        "shape_accuracy": share(tally["shape"], tally["described"]),
        "color_accuracy": share(tally["color"], tally["described"]),
        "binding_errors": share(tally["misbound"], tally["described"]),
        "malformed": tally["malformed"] / rows,
        "truncated": tally["truncated"] / rows,
    }
