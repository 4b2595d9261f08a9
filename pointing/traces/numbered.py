"""Numbered points (binding paper, A.2.3): `1:(30.6, 51.3), 2:(49.2, 63.1). [2]`."""

import re

from pointing.traces.bracketed import INDEX, NUMBER, BracketedPoints
from pointing.traces.format import Point

_PLACE = rf"\(\s*(?P<x>{NUMBER})\s*,\s*(?P<y>{NUMBER})\s*\)"


class Numbered(BracketedPoints):
    prompt = (
        "How many {label} does this image show? First point to each of them in turn. "
        "Then end your reply with the total, as an integer in square brackets."
    )
    pattern = re.compile(rf"(?P<index>{INDEX})\s*:\s*{_PLACE}")

    def render_point(self, index: int, x: str, y: str, point: Point) -> str:
        return f"{index}:({x}, {y})"


class Unnumbered(Numbered):
    """Without the running index: `(30.6, 51.3), (49.2, 63.1). [2]`."""

    pattern = re.compile(_PLACE)

    def render_point(self, index: int, x: str, y: str, point: Point) -> str:
        return f"({x}, {y})"
