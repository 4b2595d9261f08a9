"""Locates the tokens of each predicted point, and records or patches their attention to the image."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from transformers import DynamicCache

from analysis.taps import Tap
from analysis.transcripts import Transcript, forward_pass, generate_replies
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer

ImageShare = Literal["donor", "own"]

_NUMBER = re.compile(r"(?<![\w.])[0-9]+(?:\.[0-9]+)?(?![A-Za-z])")


@dataclass(frozen=True)
class PredictedPoint:
    """A predicted point in pixels, with the token positions of its x coordinate, its y coordinate and its whole text.

    The query that predicts a token is at the preceding position.
    """

    x: float
    y: float
    x_tokens: list[int]
    y_tokens: list[int]
    tokens: list[int]

    @property
    def coordinate_tokens(self) -> list[int]:
        return sorted({*self.x_tokens, *self.y_tokens})


def predicted_points(transcript: Transcript) -> list[PredictedPoint]:
    """Return the points of a transcript's reply, or an empty list if the reply is not a valid trace."""
    reply, pointer = transcript.reply, transcript.pointer
    assert reply and pointer.format.frame
    x_scale, y_scale = pointer.chat.canvas(transcript.example.size).scale(pointer.format.frame)
    points = []
    for point in reply.points:
        if point.span is None:
            raise UserError(f"the {pointer.trace} format must give each parsed point its `span`")
        numbers = list(_NUMBER.finditer(reply.text, *point.span))
        # The last matching pair is used, because a point's running index may equal one of its coordinates.
        pairs = [
            (x.span(), y.span())
            for index, y in enumerate(numbers)
            for x in (numbers[index + 1 :] if pointer.format.y_first else numbers[:index])
            if math.isclose(float(x[0]), point.x * x_scale) and math.isclose(float(y[0]), point.y * y_scale)
        ]
        x_span, y_span = pairs[-1] if pairs else (point.span, point.span)
        x_tokens, y_tokens, tokens = (transcript.span_to_tokens(span) for span in (x_span, y_span, point.span))
        points.append(PredictedPoint(point.x, point.y, x_tokens, y_tokens, tokens))
    return points


def generate_traces(
    pointer: Pointer, examples: Sequence[Example], min_points: int
) -> list[tuple[Transcript, list[PredictedPoint]]]:
    """Generate the model's traces, and keep those that have at least `min_points` distinct points."""
    if not pointer.format.has_points:
        raise UserError(f"{pointer.model} answers directly, and this analysis needs a model that points")
    transcripts = generate_replies(pointer, [example for example in examples if example.image is not None])
    traces = [(transcript, predicted_points(transcript)) for transcript in transcripts]
    usable = [
        (transcript, points)
        for transcript, points in traces
        if len({(point.x, point.y) for point in points}) >= min_points
    ]
    if len(usable) < 2:
        first_reply = transcripts[0].reply if transcripts else None
        hint = f"; its first reply was {first_reply.text[:80]!r}" if first_reply else ""
        raise UserError(
            f"this analysis needs two traces of {min_points} or more points in the {pointer.trace} format, and "
            f"{pointer.model} wrote {len(usable)} in {len(traces)} scenes{hint}"
        )
    return usable


def image_attention(
    transcript: Transcript, tokens: Sequence[int], cache: DynamicCache | None = None
) -> dict[int, torch.Tensor]:
    """Map each token position to the image attention, (layers, heads, image tokens), of the query that predicts it."""
    with Tap(transcript.pointer) as tap:
        recording = tap.record(
            "attention",
            positions=[[token - 1 for token in tokens]],
            keep=lambda weights, _: weights[..., transcript.image_tokens],
        )
        forward_pass([transcript], cache)
    per_query = zip(recording.positions(0), recording[0].unbind(1), strict=True)
    return {position + 1: maps for position, maps in per_query}


def transplant_attention(
    weights: torch.Tensor, donor: torch.Tensor, image_tokens: torch.Tensor, share: ImageShare
) -> torch.Tensor:
    """Replace the image attention in `weights`, (..., keys), with the pattern of `donor`, (..., image tokens).

    With `share="donor"` the image receives the donor's total attention, and with `"own"` it keeps its original total.
    Attention to text is rescaled uniformly, so that each row still sums to 1.
    """
    tokens, donor = image_tokens.to(weights.device), donor.to(weights)
    text = weights.index_fill(-1, tokens, 0)
    text_mass, donor_mass = text.sum(-1, keepdim=True), donor.sum(-1, keepdim=True)
    # A row with no attention to text cannot be rescaled, so all of its attention stays on the image.
    image_mass = torch.where(text_mass > 0, donor_mass, 1) if share == "donor" else 1 - text_mass
    image_distribution = torch.where(donor_mass > 0, donor / donor_mass, 1 / len(tokens))
    rescaled_text = torch.where(text_mass > 0, text / text_mass * (1 - image_mass), 0)
    return rescaled_text.index_copy(-1, tokens, image_mass * image_distribution)
