"""The grammar of the binding paper's traces: `POINT, POINT. [ANSWER]`, in percent of the image."""

import re
from abc import abstractmethod

from pointing.example import Answer
from pointing.traces.format import Canvas, Point, Trace, TraceFormat

# Bounded, ASCII-only numbers: whatever a model writes, parsing stays linear and every value finite.
INDEX = r"[0-9]{1,9}"
NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"

_ANSWER = re.compile(rf"\s*+\.?\s*\[\s*({INDEX}|true|false)\s*\]\s*+\.?\s*", re.IGNORECASE | re.ASCII)
_SEPARATOR = re.compile(r"\s*+,?\s*")


def render_answer(answer: Answer) -> str:
    return f"[{answer}]"


def parse_answer(text: str, start: int = 0) -> Answer | None:
    """The bracketed answer, if it is all that `text` holds from `start` on."""
    match = _ANSWER.fullmatch(text, start)
    if match is None:
        return None
    return int(match[1]) if match[1].isdigit() else match[1].lower() == "true"


class BracketedPoints(TraceFormat):
    """A subclass says how one point is written and read."""

    frame = "percent"
    pattern: re.Pattern[str]
    """One point, with the groups `x` and `y`, and perhaps `index`, `shape` and `color`."""

    @abstractmethod
    def render_point(self, index: int, x: str, y: str, point: Point) -> str: ...

    def render(self, trace: Trace, canvas: Canvas) -> str:
        across, down = canvas.scale("percent")
        points = ", ".join(
            self.render_point(index, f"{point.x * across:.1f}", f"{point.y * down:.1f}", point)
            for index, point in enumerate(trace.points, trace.first)
        )
        # A trace that counts on is the rest of a list, and is written as one.
        lead = ", " if trace.first > 1 else ""
        return f"{lead}{points}. {render_answer(trace.answer)}" if points else render_answer(trace.answer)

    def parse(self, text: str, canvas: Canvas) -> Trace | None:
        matches, end = [], 0
        while (gap := _SEPARATOR.match(text, end)) and (match := self.pattern.match(text, gap.end())):
            matches.append(match)
            end = match.end()
        answer = parse_answer(text, end)
        if answer is None:
            return None
        points = tuple(self.parse_point(match, canvas) for match in matches)
        return Trace(points, answer, first=int(matches[0].groupdict().get("index", 1)) if matches else 1)

    def parse_point(self, match: re.Match[str], canvas: Canvas) -> Point:
        across, down = canvas.scale("percent")
        said = match.groupdict()
        return Point(
            float(said["x"]) / across, float(said["y"]) / down, said.get("shape"), said.get("color"), match.span()
        )
