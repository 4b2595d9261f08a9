"""Counting during step-by-step output, which the paper leaves open: the count that each point of a trace holds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from analysis.binding.points import SpokenPoint, spoken_points, traces_of
from analysis.countscope.context import Context
from analysis.countscope.experiments.trials import Record, Trials
from analysis.countscope.numerals import MOST, Numerals
from analysis.transcripts import Transcript, answer
from pointing.traces import Trace
from pointing.traces.native import NativePoints
from pointing.traces.reply import parse_reply

_PARTS = {"whole point": "tokens", "coordinates": "coordinate_tokens"}


def plain(trials: Trials) -> Iterator[Record]:
    """How often the model's trace ends in the right count."""
    replies = answer(trials.scope.pointer, trials.scenes)
    yield {"n": len(replies), "accuracy": float(np.mean([row.number == row.example.answer for row in replies]))}


def per_point(trials: Trials) -> Iterator[Record]:
    """The model's own traces, a point at a time. A whole point holds its running index, and its coordinates do not."""
    scope = trials.scope
    (first, _), *traces = traces_of(scope.pointer, trials.scenes, least=2)
    sources = [(_as_context(row, scope.lists.numerals), points[:MOST]) for row, points in traces]
    for part, tokens in _PARTS.items():
        into = _placeholder(first, tokens)
        readings = [(context, getattr(point, tokens)) for context, points in sources for point in points]
        positions = np.concatenate([np.arange(len(points)) + 1 for _, points in sources])
        counts = scope.decode(readings, into=into)
        for position in np.unique(positions).tolist():
            own = counts[positions == position]
            yield {"part": part, "position": position, "n": len(own), "counts": own.mean(0).tolist()}


def _as_context(transcript: Transcript, numerals: Numerals) -> Context:
    return Context(tuple(transcript.ids.tolist()), numerals, transcript.example.count, (), scene=transcript.example)


def _placeholder(transcript: Transcript, tokens: str) -> Context | None:
    """The whole trace of a scene that is no source, up to its total. Its last point is the placeholder.

    A trace of one point would be unlike any that the model knows. None for a format that states no total.
    """
    pointer = transcript.pointer
    if isinstance(pointer.format, NativePoints):
        return None
    assert transcript.reply
    canvas, points = pointer.chat.canvas(transcript.example.size), transcript.reply.points

    def spell(count: int) -> list[str]:
        return [pointer.format.render(Trace(points, count), canvas)]

    numerals, ids = Numerals(pointer.chat, spell), tuple(pointer.chat.answer_ids(*spell(1))[:-1].tolist())
    reply = replace(parse_reply(pointer.chat.decode(ids), False, pointer.format, canvas), tokens=ids)
    point: SpokenPoint = spoken_points(replace(transcript, reply=reply))[-1]
    own = getattr(point, tokens)
    slot = tuple(range(own[0], own[-1] + 1))
    return Context(
        (*transcript.prompt_ids.tolist(), *numerals.lead), numerals, len(points), (slot,), scene=transcript.example
    )
