"""The metrics of a split. An example with no usable reply is wrong, and stays in every denominator."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

import scipy

from pointing.console import warn
from pointing.example import Example, SceneObject
from pointing.questions.basic import Locating
from pointing.scoring.breakdown import Breakdowns
from pointing.scoring.matching import DEFAULT_RULE, HitRule, match_points
from pointing.traces import Point, Trace, TraceFormat
from pointing.traces.reply import MISSING, Reply

_MASK_UNITS = 10**12
"""Mask scores are summed as whole numbers of these parts, so the sum does not depend on the order."""

Pointed = TypeVar("Pointed", Reply, Trace)


def score_split(
    answered: Iterable[tuple[Example, Reply]], trace_format: TraceFormat, rule: HitRule = DEFAULT_RULE
) -> dict[str, Any]:
    """The metrics over all examples, and under `by_KEY` for each true count, label and value of a metadata key.

    A metric that does not apply is None.
    """
    breakdowns = Breakdowns()
    for example, reply in answered:
        reply = within_region(example, with_verdict(example, reply, trace_format))
        totals = _count_outcomes(example, reply, trace_format, rule)
        breakdowns.add(totals, true_count(example), example.query, example.metadata)
    rare = {name: breakdowns.overall[name] for name in (*MISSING, "partly_labelled") if breakdowns.overall[name]}
    return breakdowns.summarize(_metrics) | rare


def true_count(example: Example) -> int | None:
    """The count that results are grouped by. None for a question of where, or in words about unlabelled objects."""
    kind = example.question_type
    return None if isinstance(kind, Locating) or (kind.in_words and example.objects is None) else example.count


def is_correct(example: Example, reply: Reply) -> bool:
    """By the rule of the example's question type."""
    return example.question_type.is_correct(example, reply.answer, reply.positions)


def mask_score(example: Example, reply: Reply) -> float | None:
    """By the rule of the example's question type. None if the example has no mask."""
    kind = example.question_type
    score = kind.mask_score(example, reply.positions)
    # Where pointing at nothing is right, a reply that is missing, cut off or unreadable has not said so.
    is_void = reply.status in (*MISSING, "truncated") or (reply.status == "malformed" and not kind.accepts_any_text)
    return 0.0 if score and is_void else score


def with_verdict(example: Example, reply: Reply, trace_format: TraceFormat) -> Reply:
    """The answer to a search is its yes or no, even if the reply also gives a count, as in `Yes, there is 1`."""
    gives_a_count = example.is_search and reply.status == "ok" and not isinstance(reply.answer, bool)
    verdict = trace_format.parse_verdict(reply.text) if gives_a_count else None
    return reply if verdict is None else replace(reply, answer=verdict)


def within_region(example: Example, reply: Pointed) -> Pointed:
    """A reply or a trace without the points outside the example's region, which its count no longer includes."""
    if example.region and isinstance(reply, Reply) and reply.interval:
        reply = replace(reply, interval=None)
    points = tuple(point for point in reply.points if example.is_labelled_at(point.x, point.y))
    if not (dropped := len(reply.points) - len(points)):
        return reply
    return replace(reply, points=points, answer=reply.answer - dropped if type(reply.answer) is int else reply.answer)


def warn_of_counts_without_points(examples: Iterable[Example], trace_format: TraceFormat) -> None:
    """For replies of which it is not known what image they were given."""
    if not trace_format.has_points and (partly := sum(example.region is not None for example in examples)):
        warn(
            f"{partly} examples are partly labelled, and a count without points cannot be limited to their regions. "
            "Their scores are wrong unless the model saw only the regions, as in `pointing eval` and `pointing export`"
        )


def wilson_interval(successes: int, trials: int) -> list[float]:
    """The 95% Wilson interval of a proportion. Unlike the normal approximation, it has a width at 0% and at 100%."""
    interval = scipy.stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return [round(float(bound), 9) for bound in interval]


def _count_outcomes(example: Example, reply: Reply, trace_format: TraceFormat, rule: HitRule) -> Counter[str]:
    kind = example.question_type
    totals = Counter({reply.status: 1, "correct": int(is_correct(example, reply))})
    totals.update(partly_labelled=int(example.region is not None))
    if example.is_search:
        totals.update(searches=1, said_true=int(reply.answer is True))
    elif kind.counts:
        # A reply with no answer is taken to have found its points. If it contradicts them, it is off by at least 1.
        stated = reply.answer if isinstance(reply.answer, int) else None
        excess = (stated or len(reply.points)) - int(example.answer)
        totals.update(counts=1, error=max(abs(excess), int(reply.status == "inconsistent")))
        # Counters that are added keep only positive totals.
        totals.update(over=max(excess, 0), under=max(-excess, 0))
        if reply.interval:
            low, high = reply.interval
            totals.update(intervals=1, covered=int(low <= int(example.answer) <= high), width=high - low)
    if reply.review is not None:
        totals.update(compared=1, marked=int(bool(reply.review)))
    if not trace_format.has_points:
        return totals
    if (score := mask_score(example, reply)) is not None:
        totals.update(masked=1, mask_points=round(score * _MASK_UNITS))
    if not kind.matches_points or (kind.in_words and example.objects is None):
        return totals
    route = example.route
    expected = example.count if example.objects is None else len(route)
    totals.update(
        pointing=1, right_number=int(reply.status in ("ok", "inconsistent") and len(reply.points) == expected)
    )
    if example.objects is None:
        return totals
    pairs = match_points(reply.points, route, example.size, rule)
    totals.update(points=len(reply.points), objects=len(route), hits=len(pairs))
    for point, item in pairs if trace_format.describes else ():
        totals.update(_count_descriptions(reply.points[point], route[item], example.objects))
    return totals


def _count_descriptions(predicted: Point, item: SceneObject, scene: tuple[SceneObject, ...]) -> dict[str, int]:
    """Score a point's description. A binding error is a wrong one whose shape and colour both occur in the scene."""
    if item.shape is None or item.color is None:
        return {}
    shape, color = predicted.shape == item.shape, predicted.color == item.color
    borrowed = any(other.shape == predicted.shape for other in scene) and any(
        other.color == predicted.color for other in scene
    )
    return {
        "described": 1,
        "shape": int(shape),
        "color": int(color),
        "misbound": int(borrowed and not (shape and color)),
    }


def _metrics(totals: Counter[str]) -> dict[str, Any]:
    def ratio(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    rows, hits = totals["n"], totals["hits"]
    return {
        "n": rows,
        "accuracy": totals["correct"] / rows,
        "interval": wilson_interval(totals["correct"], rows),
        "mean_absolute_error": ratio(totals["error"], totals["counts"]),
        "bias": ratio(totals["over"] - totals["under"], totals["counts"]),
        "coverage": ratio(totals["covered"], totals["intervals"]),
        "interval_width": ratio(totals["width"], totals["intervals"]),
        "marked_for_review": ratio(totals["marked"], totals["compared"]),
        "answered_true": ratio(totals["said_true"], totals["searches"]),
        "point_count_accuracy": ratio(totals["right_number"], totals["pointing"]),
        "precision": ratio(hits, totals["points"]),
        "recall": ratio(hits, totals["objects"]),
        "f1": ratio(2 * hits, totals["points"] + totals["objects"]),
        "mask_accuracy": ratio(totals["mask_points"], totals["masked"] * _MASK_UNITS),
        "shape_accuracy": ratio(totals["shape"], totals["described"]),
        "color_accuracy": ratio(totals["color"], totals["described"]),
        "binding_errors": ratio(totals["misbound"], totals["described"]),
        "malformed": totals["malformed"] / rows,
        "truncated": totals["truncated"] / rows,
        "inconsistent": ratio(totals["inconsistent"], totals["pointing"]),
        "missing": sum(totals[status] for status in MISSING),
    }
