"""What a model said, and what it means."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pointing.example import Answer
from pointing.traces import Canvas, Point, TraceFormat

Status = Literal["ok", "malformed", "truncated", "unreadable"]


@dataclass(frozen=True, slots=True)
class Reply:
    """Unless the status is `ok`, the answer is None and there are no points."""

    text: str
    status: Status
    answer: Answer | None = None
    points: tuple[Point, ...] = ()
    tokens: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """The text as the model generated it. They are not stored."""

    def to_json(self) -> dict[str, Any]:
        points = [
            {"x": round(point.x, 2), "y": round(point.y, 2)}
            | ({"shape": point.shape, "color": point.color} if point.shape else {})
            for point in self.points
        ]
        return {"status": self.status, "answer": self.answer, "points": points, "text": self.text}

    @classmethod
    def from_json(cls, line: dict[str, Any]) -> "Reply":
        return cls(line["text"], line["status"], line["answer"], tuple(Point(**point) for point in line["points"]))

    def is_correct(self, expected: Answer) -> bool:
        # In Python, True == 1.
        return type(self.answer) is type(expected) and self.answer == expected


def read_reply(text: str, truncated: bool, trace_format: TraceFormat, canvas: Canvas) -> Reply:
    if truncated:
        return Reply(text, "truncated")
    trace = trace_format.parse(text, canvas)
    return Reply(text, "malformed") if trace is None else Reply(text, "ok", trace.answer, trace.points)
