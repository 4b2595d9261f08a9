"""Decodes the count at each point of a trace. The paper leaves counting during step-by-step output open."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from analysis.binding.points import PredictedPoint, generate_traces, predicted_points
from analysis.countscope.context import Context
from analysis.countscope.experiments.trials import Record, Trials
from analysis.countscope.numerals import MAX_COUNT, Numerals
from analysis.transcripts import Transcript, generate_replies
from pointing.traces import Trace
from pointing.traces.native import NativePoints
from pointing.traces.reply import parse_reply

_PARTS = {"whole point": "tokens", "coordinates": "coordinate_tokens"}


def baseline(trials: Trials) -> Iterator[Record]:
    """Measure how often the model's trace ends in the correct count."""
    transcripts = generate_replies(trials.scope.pointer, trials.scenes)
    correct = [transcript.predicted_count == transcript.example.answer for transcript in transcripts]
    yield {"n": len(correct), "accuracy": float(np.mean(correct))}


def per_point(trials: Trials) -> Iterator[Record]:
    """Decode the count at each point of the model's own traces.

    A whole point includes its running index and its coordinates do not, so both parts are decoded.
    """
    scope = trials.scope
    (first, _), *traces = generate_traces(scope.pointer, trials.scenes, min_points=2)
    sources = [(_as_context(transcript, scope.lists.numerals), points[:MAX_COUNT]) for transcript, points in traces]
    for part, token_attribute in _PARTS.items():
        placeholder = _placeholder(first, token_attribute)
        readings = [(context, getattr(point, token_attribute)) for context, points in sources for point in points]
        positions = np.concatenate([np.arange(len(points)) + 1 for _, points in sources])
        counts = scope.decode(readings, into=placeholder)
        for position in np.unique(positions).tolist():
            position_counts = counts[positions == position]
            yield {
                "part": part,
                "position": position,
                "n": len(position_counts),
                "counts": position_counts.mean(0).tolist(),
            }


def _as_context(transcript: Transcript, numerals: Numerals) -> Context:
    return Context(tuple(transcript.ids.tolist()), numerals, transcript.example.count, (), scene=transcript.example)


def _placeholder(transcript: Transcript, token_attribute: str) -> Context | None:
    """Build a placeholder context from a whole trace, up to its total. The last point is the item to patch.

    The trace must not be one of the sources. A whole trace is used because a trace with a single point would be out of
    distribution. Returns None for a trace format that states no total.
    """
    pointer = transcript.pointer
    if isinstance(pointer.format, NativePoints):
        return None
    assert transcript.reply
    canvas, points = pointer.chat.canvas(transcript.example.size), transcript.reply.points

    def spell(count: int) -> list[str]:
        return [pointer.format.render(Trace(points, count), canvas)]

    numerals = Numerals(pointer.chat, spell)
    ids = tuple(pointer.chat.answer_ids(*spell(1))[:-1].tolist())
    reply = replace(parse_reply(pointer.chat.decode(ids), False, pointer.format, canvas), tokens=ids)
    point: PredictedPoint = predicted_points(replace(transcript, reply=reply))[-1]
    positions = getattr(point, token_attribute)
    slot = tuple(range(positions[0], positions[-1] + 1))
    return Context(
        (*transcript.prompt_ids.tolist(), *numerals.common_prefix),
        numerals,
        len(points),
        (slot,),
        scene=transcript.example,
    )
