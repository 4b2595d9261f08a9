"""Trace formats: how points and an answer are written as text. To add one, write its file and list it here."""

from pointing.errors import look_up
from pointing.traces.described import Described
from pointing.traces.direct import Direct
from pointing.traces.format import Canvas, Point, Trace, TraceFormat
from pointing.traces.molmo2 import Molmo2Points
from pointing.traces.numbered import Numbered
from pointing.traces.qwen import QwenPoints

__all__ = ["TRACE_FORMATS", "Canvas", "Point", "Trace", "TraceFormat", "trace_format"]

TRACE_FORMATS: dict[str, TraceFormat] = {
    "direct": Direct(),
    "numbered": Numbered(),
    "described": Described(),
    "molmo2": Molmo2Points(),
    "qwen2.5-vl": QwenPoints("resized_pixels"),
    "qwen3-vl": QwenPoints("thousandths"),
}


def trace_format(name: str) -> TraceFormat:
    return look_up("trace format", name, TRACE_FORMATS)
