"""Reward functions for TRL's `GRPOTrainer`. Each runs from 0 to 1, and a malformed reply gets 0.

They read the columns of a Pointing dataset, which TRL passes as keywords: `width`, `height`, `query`, `answer` and
`objects`, and where they apply `task`, `text_answer`, `mask` and `region`. Points outside a region neither earn nor
cost anything. Bind `trace` with `functools.partial` if the replies are not in the `numbered` format. A format in pixels
of the resized image also needs a column `resized`, with that image's (width, height).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from pointing.dataset.rows import from_row
from pointing.errors import UserError
from pointing.example import Example
from pointing.scoring.matching import DEFAULT_RULE, HitRule, match_points
from pointing.scoring.metrics import within_region
from pointing.traces import Canvas, Point, Trace, TraceFormat, trace_format
from pointing.traces.format import positions_of
from pointing.traces.reply import parse_trace

Completions = Sequence[str | Sequence[Mapping[str, Any]]]

_OPTIONAL_COLUMNS = "query", "objects", "task", "text_answer", "mask", "metadata", "region"
REWARD_COLUMNS = "width", "height", "answer", *_OPTIONAL_COLUMNS
"""The columns of a dataset that the rewards read."""

REPEAT_DISTANCE = 0.01
"""A point this near an earlier one repeats it, as a share of the image's longer side.

Where two labelled objects are closer together than twice this, the points on them may be so too.
"""


def point_f1_reward(
    completions: Completions, *, trace: str | TraceFormat = "numbered", rule: HitRule = DEFAULT_RULE, **columns: Any
) -> list[float | None]:
    """The F1 score of a reply's points, matched one to one with the objects. A question of where gets its mask score.

    A repeated or a stray point matches nothing, and so lowers the reward.

    Args:
        completions: Each reply, as text or as a list with one message.
        trace: The format of the replies.
        rule: When a point hits an object. By default, inside its box, or else within 5% of the image.
        **columns: The dataset's columns, each with one value for each reply.

    Returns:
        A reward for each reply, or None, which TRL leaves out, for an example that has only a count.

    Example:
        >>> GRPOTrainer(model, [point_f1_reward, count_reward, format_reward], train_dataset=dataset)
    """

    def f1(example: Example, parsed: Trace) -> float:
        if not example.question_type.matches_points:
            return _mask_score(example, parsed, rule)
        total = len(parsed.points) + len(example.route)
        hits = match_points(_distinct_points(example, parsed, rule), example.route, example.size, rule)
        return 2 * len(hits) / total if total else 1.0

    return [
        None
        if example.objects is None and example.question_type.matches_points
        else f1(example, parsed)
        if parsed
        else 0.0
        for example, parsed in _parse(completions, trace, columns)
    ]


def count_reward(
    completions: Completions, *, trace: str | TraceFormat = "numbered", rule: HitRule = DEFAULT_RULE, **columns: Any
) -> list[float | None]:
    """`1 / (1 + error)`, where the error is the largest of those of the total, the points and the objects found.

    The right total therefore earns nothing without as many points, and a point that repeats or misses finds no
    object. For any other question, it is 1 for a reply that is right by its own rule.

    Args:
        completions: Each reply, as text or as a list with one message.
        trace: The format of the replies.
        rule: When a point hits an object.
        **columns: The dataset's columns.

    Returns:
        A reward for each reply.

    Raises:
        UserError: If an example has a count and no points. The right number of points on nothing would win there.

    Example:
        >>> objects = [{"x": 10, "y": 20}, {"x": 50, "y": 50}]
        >>> count_reward(["1:(10.0, 20.0). [1]"], width=[100], height=[100], answer=[2], objects=[objects])
        [0.5]
    """

    def reward(example: Example, parsed: Trace | None) -> float:
        kind = example.question_type
        if example.objects is None and kind.counts:
            raise UserError("count_reward needs the column `objects`: with counts alone, scattered points would win it")
        if parsed is None:
            return 0.0
        if not kind.counts or isinstance(parsed.answer, bool):
            return float(kind.is_correct(example, parsed.answer, positions_of(parsed.points)))
        found = len(match_points(_distinct_points(example, parsed, rule), example.route, example.size, rule))
        counts = int(parsed.answer), len(parsed.points), found
        return 1 / (1 + max(abs(count - example.count) for count in counts))

    return [reward(example, parsed) for example, parsed in _parse(completions, trace, columns)]


def format_reward(
    completions: Completions, *, trace: str | TraceFormat = "numbered", rule: HitRule = DEFAULT_RULE, **columns: Any
) -> list[float | None]:
    """1 for a well-formed trace whose points are distinct and on the image, and whose total is their number.

    Args:
        completions: Each reply, as text or as a list with one message.
        trace: The format of the replies.
        rule: With a small radius, it narrows what counts as a repeated point.
        **columns: The dataset's columns. `objects` may be absent.

    Returns:
        A reward for each reply.

    Example:
        >>> format_reward(["1:(10.0, 20.0), 2:(10.0, 20.0). [2]"], width=[100], height=[100], answer=[2])
        [0.0]
    """

    def is_valid(example: Example, parsed: Trace) -> bool:
        if isinstance(parsed.answer, bool) != example.is_search:
            return False
        agrees = example.is_search or example.question_type.in_words or parsed.answer == len(parsed.points)
        return agrees and len(_distinct_points(example, parsed, rule)) == len(parsed.points)

    # A trace must be well formed outside the region too.
    columns.pop("region", None)
    return [
        float(bool(parsed and is_valid(example, parsed))) for example, parsed in _parse(completions, trace, columns)
    ]


REWARDS: dict[str, Callable[..., list[float | None]]] = {
    "f1": point_f1_reward,
    "count": count_reward,
    "format": format_reward,
}


def _mask_score(example: Example, parsed: Trace, rule: HitRule) -> float:
    """The question type's own score, lowered by the share of points that are repeats."""
    score = example.question_type.mask_score(example, positions_of(parsed.points)) or 0.0
    return score * len(_distinct_points(example, parsed, rule)) / max(len(parsed.points), 1)


def _distinct_points(example: Example, parsed: Trace, rule: HitRule) -> list[Point]:
    """The points that are on the image and repeat no earlier one."""
    # Converting from the trace's frame may put a point on the border a little past it.
    width, height = np.multiply(example.size, 1 + 1e-9)
    points = [point for point in parsed.points if 0 <= point.x <= width and 0 <= point.y <= height]
    if not points:
        return []
    places = [(point.x, point.y) for point in points]
    reach = np.full(len(points), min(REPEAT_DISTANCE * max(example.size), rule.radius_in(example.size) / 2))
    if len(centres := list({(item.x, item.y) for item in example.objects or ()})) > 1:
        tree = scipy.spatial.KDTree(centres)
        spacing = tree.query(centres, k=[2])[0].ravel()
        reach = np.minimum(reach, spacing[tree.query(places)[1]] / 2)
    near = scipy.spatial.KDTree(places).query_ball_point(places, reach)
    return [point for index, point in enumerate(points) if min(near[index]) == index]


def _parse(
    completions: Completions, trace: str | TraceFormat, columns: Mapping[str, Any]
) -> Iterator[tuple[Example, Trace | None]]:
    text_format = trace_format(trace) if isinstance(trace, str) else trace
    if not text_format.has_points:
        raise UserError("the rewards are for a trace format with points")
    needed = ["width", "height", "answer", *(["resized"] if text_format.frame == "resized_pixels" else [])]
    if missing := [name for name in needed if name not in columns]:
        raise UserError(f"the rewards need the dataset columns {', '.join(needed)}, and {missing[0]} is missing")
    for index, completion in enumerate(completions):
        row = {name: columns[name][index] for name in (*needed, *_OPTIONAL_COLUMNS) if name in columns}
        canvas = Canvas.of((row["width"], row["height"]), row.get("resized"))
        stored = {name: value for name, value in row.items() if name != "resized"}
        blank = {"id": "", "image_id": "", "task": "", "query": "", "objects": None}
        try:
            example = from_row(blank | stored | {"width": canvas.size[0], "height": canvas.size[1]})
        except (KeyError, TypeError, AttributeError):
            raise UserError("the column `objects` must hold lists of {'x': ..., 'y': ...}, in pixels") from None
        text = completion if isinstance(completion, str) else completion[-1]["content"]
        parsed = parse_trace(text.strip(), text_format, canvas, example.question_type.in_words)
        yield example, parsed and within_region(example, parsed)
