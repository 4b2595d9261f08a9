"""A sliding window over a trace, so that the model never reads more points than it did in training.

Whenever the context holds a set number of points, the older half of them is dropped. The model then continues from
the prompt, the image and the points that are left. Their running index carries the count, and they show whether an
object on the border between two columns has been counted already.
"""

from dataclasses import dataclass

from pointing.errors import UserError
from pointing.traces.format import TraceFormat


@dataclass(frozen=True)
class SlidingWindow:
    format: TraceFormat
    points: int
    """The largest number of points that the context holds."""

    def __post_init__(self) -> None:
        if not isinstance(self.points, int) or self.points < 2:
            raise UserError(f"a window must hold at least 2 points, or be 0 to turn it off, not {self.points!r}")
        if not self.format.supports_window:
            raise UserError(
                "a sliding window needs a trace with a running index, such as numbered or described; "
                "turn it off with --window 0"
            )

    def keep_from(self, context: str) -> int | None:
        """Where the newer half of the points in `context` starts if the window is full, and otherwise None."""
        spans = self.format.point_spans(context)
        return spans[-(self.points // 2)][0] if len(spans) >= self.points else None
