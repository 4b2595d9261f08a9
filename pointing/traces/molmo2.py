"""Molmo 2's points: `<points coords="1 1 123 456 2 300 080">cats</points>`, in thousandths of the image.

The first number says which image; then each point is its own number, x and y. Words around the tag are ignored.
"""

import re
from xml.sax.saxutils import escape, unescape

from pointing.traces.bracketed import INDEX, NUMBER
from pointing.traces.format import Point, Trace
from pointing.traces.native import NONE, NativePoints

_OPENING = "<points"
_OTHER_ATTRIBUTES = r'(?:\s++(?!coords=)\w++="[^"]*+")*+'
_POINT = re.compile(rf"{INDEX} ++({NUMBER}) ++({NUMBER})")
_TAG = re.compile(
    rf'{_OPENING}{_OTHER_ATTRIBUTES}\s++coords=" *+1(?P<points>(?: ++{_POINT.pattern})++) *+"{_OTHER_ATTRIBUTES}'
    # Unescaped, a label may hold anything but another tag.
    r"\s*+(?:/>|>(?P<label>(?:(?!</?points).)*+)</points>)",
    re.DOTALL,
)


class Molmo2Points(NativePoints):
    frame = "thousandths"
    prompt = "Point to the {label}."

    def render_points(self, places: list[tuple[float, float]], label: str) -> str:
        points = " ".join(f"{index} {x:03} {y:03}" for index, (x, y) in enumerate(places, 1))
        return f'<points coords="1 {points}">{escape(label)}</points>' if places else NONE

    def parse_points(self, text: str, across: float, down: float) -> Trace | None:
        tags, end = [], 0
        while (start := text.find(_OPENING, end)) >= 0:
            if (tag := _TAG.match(text, start)) is None:
                return None
            tags.append(tag)
            end = tag.end()
        if not tags:
            return None
        points = tuple(
            Point(float(match[1]) / across, float(match[2]) / down, span=match.span())
            for tag in tags
            for match in _POINT.finditer(text, *tag.span("points"))
        )
        label = tags[0]["label"]
        return Trace(points, len(points)) if label is None else Trace(points, len(points), unescape(label))
