"""Qwen's points: `[{"point_2d": [123, 456], "label": "cats"}]`. Words or a code fence around the JSON are ignored.

Qwen2.5-VL writes pixels of the resized image, and Qwen3-VL thousandths. Their XML form is read too:
`<points x1="123" y1="456" alt="cats">cats</points>`.
"""

import json
import re
from typing import Any
from xml.sax.saxutils import unescape

from pointing.traces.format import Frame, Point, Trace
from pointing.traces.native import NativePoints

_KEY = "point_2d"
_START = re.compile(r"(?P<list>\[\s*+)(?=[{\]])|(?=\{)")
_AFTER_ENTRY = re.compile(r"\s*+(?:,\s*+|(?=\]))")
_NUMBER = re.compile(r"[0-9]{1,9}(?:\.[0-9]++)?")
_TAG_START = re.compile(r"<points?\s")
_XML_POINT = re.compile(rf'x([0-9]{{0,9}})="({_NUMBER.pattern})"\s++y\1="({_NUMBER.pattern})"')
_TAG = re.compile(
    r'<points?(?P<points>(?:\s++x[0-9]{0,9}="[^"]*+"\s++y[0-9]{0,9}="[^"]*+")++)(?:\s++alt="(?P<label>[^"]*+)")?\s*+/?>'
)
# Numbers stay text: converting a very long integer is slow, and the models quote their numbers at times anyway.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


class QwenPoints(NativePoints):
    prompt = (
        "Point to each of the {label} in this image. Reply with a JSON list that has one entry for each, "
        'like [{"point_2d": [x, y], "label": "{label}"}], or with [] if there are none.'
    )

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def render_points(self, places: list[tuple[int, int]], label: str) -> str:
        return json.dumps([{_KEY: place, "label": label} for place in places], ensure_ascii=False)

    def parse_points(self, text: str, across: float, down: float) -> Trace | None:
        if _KEY not in text and _TAG_START.search(text):
            return _parse_xml(text, across, down)
        try:
            entries = _entries(text)
            points = tuple(_point(entry, span, across, down) for entry, span in entries)
        except (ValueError, RecursionError):
            return None
        label = entries[0][0].get("label") if entries else None
        return Trace(points, len(points), label) if isinstance(label, str) else Trace(points, len(points))


def _parse_xml(text: str, across: float, down: float) -> Trace | None:
    """The points of every tag, or None if any tag is incomplete or has a coordinate that is not a number."""
    points, label = [], None
    for start in _TAG_START.finditer(text):
        if (tag := _TAG.match(text, start.start())) is None:
            return None
        pairs = list(_XML_POINT.finditer(text, *tag.span("points")))
        if 4 * len(pairs) != tag["points"].count('"'):
            return None
        points += [Point(float(pair[2]) / across, float(pair[3]) / down, span=pair.span()) for pair in pairs]
        label = label or tag["label"]
    return Trace(tuple(points), len(points), unescape(label)) if label else Trace(tuple(points), len(points))


def _entries(text: str) -> list[tuple[Any, tuple[int, int]]]:
    """The values of the first JSON list, or the one object that stands in its place, each with its span."""
    if (start := _START.search(text)) is None:
        raise ValueError("no JSON")
    entries, position = [], start.end()
    while not text.startswith("]", position):
        entry, end = _DECODER.raw_decode(text, position)
        entries.append((entry, (position, end)))
        if start["list"] is None:
            position = end
            break
        if (gap := _AFTER_ENTRY.match(text, end)) is None:
            raise ValueError("the list is not closed")
        position = gap.end()
    if _KEY in text[: start.start()] or _KEY in text[position:]:
        raise ValueError("points outside the list")
    return entries


def _point(entry: Any, span: tuple[int, int], across: float, down: float) -> Point:
    match entry:
        case {"point_2d": [str(x), str(y)]} if _NUMBER.fullmatch(x) and _NUMBER.fullmatch(y):
            return Point(float(x) / across, float(y) / down, span=span)
    raise ValueError("not a point")
