"""`Reply`: a model's output text, with the answer and the points parsed from it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pointing.example import Answer, Size
from pointing.questions.basic import is_same_answer
from pointing.traces import Canvas, Point, Trace, TraceFormat
from pointing.traces.format import positions_of

Status = Literal["ok", "malformed", "truncated", "inconsistent", "unreadable", "failed"]
CountedBy = Literal["stated total", "points", "tile totals"]

COUNTED_BY = {
    "points": "the number of points, and not a total that the model stated",
    "tile totals": "the sum of the totals that the model stated for each tile, added up outside the model",
}
"""A description of each source of an answer other than `stated total`."""
MISSING = "failed", "unreadable"
"""The statuses of an example that the model gave no reply to."""
_OVERSHOOT = 0.02


@dataclass(frozen=True, slots=True)
class Cost:
    """What generating a reply took. Either part is None if it is not known."""

    tokens: int | None = None
    """Those that were generated, with the stop token."""
    seconds: float | None = None
    """The reply's share of the forward passes that it was in or, from a server, the latency of its requests."""

    @classmethod
    def total(cls, costs: Iterable["Cost"]) -> "Cost":
        parts: Any = zip(*((cost.tokens, cost.seconds) for cost in costs), strict=True)
        return cls(*(None if None in part else sum(part) for part in parts))

    def to_json(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "seconds": self.seconds and round(self.seconds, 6)}


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply to one question. Unless `status` is `ok`, `answer` is None.

    An `inconsistent` reply has a point off the image, or a total that is not its number of points. It keeps its
    `points`, and a reply of any other status but `ok` has none.
    """

    text: str
    status: Status
    answer: Answer | None = None
    points: tuple[Point, ...] = ()
    tokens: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """The generated token ids. They are not saved with predictions."""
    failed_tiles: int = 0
    """How many tiles of the image were malformed or truncated, and so had no vote."""
    counted_by: CountedBy = field(default="stated total", compare=False)
    """The source of `answer`: the model's own total, the number of points, or the sum of the tiles' totals."""
    cost: Cost = field(default=Cost(), compare=False, repr=False)
    """The tokens and seconds that the reply took, over all of its tiles."""
    interval: tuple[int, int] | None = None
    """The 90% interval of the count, with both ends included, if the model is asked as it was calibrated."""
    review: str | None = None
    """How the photo is unlike the training photos. It is empty if it is like them, and None if that is not known."""

    def to_json(self) -> dict[str, Any]:
        points = [
            {
                "x": round(point.x, 2),
                "y": round(point.y, 2),
                "confidence": point.confidence and round(point.confidence, 3),
            }
            | ({"shape": point.shape, "color": point.color} if point.shape else {})
            for point in self.points
        ]
        line: dict[str, Any] = {"status": self.status, "answer": self.answer, "points": points, "text": self.text}
        line["counted_by"] = self.counted_by
        line |= {"interval": list(self.interval)} if self.interval else {}
        line |= {} if self.review is None else {"review": self.review}
        return line | {"failed_tiles": self.failed_tiles} if self.failed_tiles else line

    @classmethod
    def from_json(cls, line: dict[str, Any]) -> "Reply":
        points = tuple(Point(**point) for point in line["points"])
        optional: dict[str, Any] = {
            name: line[name] for name in ("failed_tiles", "counted_by", "review") if name in line
        }
        optional["interval"] = tuple(line["interval"]) if line.get("interval") else None
        cost = Cost(line.get("tokens"), line.get("seconds"))
        return cls(line["text"], line["status"], line["answer"], points, cost=cost, **optional)

    def is_correct(self, expected: Answer) -> bool:
        """Whether the answer is `expected`. Words are compared without letter case and the punctuation around them."""
        return is_same_answer(self.answer, expected)

    @property
    def positions(self) -> np.ndarray:
        """(points, 2): each point's x and y."""
        return positions_of(self.points)


UNREADABLE = Reply("", "unreadable")
"""Stands for the reply about an image that cannot be decoded."""
FAILED = Reply("", "failed")
"""Stands for the reply to a request that got none."""


def parse_reply(
    text: str, truncated: bool, trace_format: TraceFormat, canvas: Canvas, in_words: bool | None = False
) -> Reply:
    """`in_words` says whether the answer is text. If it is None, the reply may give words, a count or a verdict."""
    counted_by: CountedBy = "stated total" if trace_format.states_total else "points"
    if truncated or (trace := parse_trace(text, trace_format, canvas, in_words)) is None:
        return Reply(text, "truncated" if truncated else "malformed", counted_by=counted_by)
    counted_by = "stated total" if isinstance(trace.answer, str) else counted_by
    points = tuple(_moved_onto_image(point, canvas.size) for point in trace.points)
    is_miscounted = trace_format.has_points and type(trace.answer) is int and trace.answer != len(points)
    if is_miscounted or any(
        not (0 <= point.x <= canvas.size[0] and 0 <= point.y <= canvas.size[1]) for point in points
    ):
        return Reply(text, "inconsistent", None, points, counted_by=counted_by)
    return Reply(text, "ok", trace.answer, points, counted_by=counted_by)


def parse_trace(text: str, trace_format: TraceFormat, canvas: Canvas, in_words: bool | None) -> Trace | None:
    if in_words is False:
        return trace_format.parse(text, canvas)
    trace = trace_format.parse_words(text, canvas)
    is_words = trace and not str(trace.answer).isdecimal() and str(trace.answer).lower() not in ("true", "false")
    return trace if in_words or is_words else trace_format.parse(text, canvas)


def _moved_onto_image(point: Point, size: Size) -> Point:
    """A point that is just past an edge, as for an object that the edge cuts, moves to it. Any other stays."""
    x, y = min(max(point.x, 0), size[0]), min(max(point.y, 0), size[1])
    return replace(point, x=x, y=y) if 0 < math.dist((x, y), (point.x, point.y)) <= _OVERSHOOT * max(size) else point
