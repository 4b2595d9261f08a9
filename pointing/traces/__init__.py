"""Trace formats: how points and an answer are written as text. To add one, write its file and list it here."""

from pointing.errors import look_up
from pointing.traces.described import Described
from pointing.traces.direct import Direct
from pointing.traces.format import Canvas, Point, Trace, TraceFormat
from pointing.traces.numbered import Numbered

__all__ = ["TRACE_FORMATS", "Canvas", "Point", "Trace", "TraceFormat", "trace_format"]

TRACE_FORMATS: dict[str, TraceFormat] = {
    "direct": Direct(),
    "numbered": Numbered(),
    "described": Described(),
}


def trace_format(name: str) -> TraceFormat:
    return look_up("trace format", name, TRACE_FORMATS)
