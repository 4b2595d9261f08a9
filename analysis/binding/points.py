"""The tokens in which a model speaks each point, and the image attention that goes with them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from transformers import DynamicCache

from analysis.taps import Tap
from analysis.transcripts import Transcript, answer, read
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer

Share = Literal["donor", "own"]

_NUMBER = re.compile(r"(?<![\w.])[0-9]+(?:\.[0-9]+)?(?![A-Za-z])")


@dataclass(frozen=True)
class SpokenPoint:
    """A point in pixels, and the positions of the tokens of its two coordinates and of all its text.

    The query that chooses a token is at the position before it.
    """

    x: float
    y: float
    x_tokens: list[int]
    y_tokens: list[int]
    tokens: list[int]

    @property
    def coordinate_tokens(self) -> list[int]:
        return sorted({*self.x_tokens, *self.y_tokens})


def spoken_points(transcript: Transcript) -> list[SpokenPoint]:
    """Empty if the reply is not a trace."""
    reply, pointer = transcript.reply, transcript.pointer
    assert reply and pointer.format.frame
    across, down = pointer.chat.canvas(transcript.example.size).scale(pointer.format.frame)
    points = []
    for point in reply.points:
        if point.span is None:
            raise UserError(f"the {pointer.trace} format must give each parsed point its `span`")
        numbers = list(_NUMBER.finditer(reply.text, *point.span))
        # The last such pair, as an index that comes first may equal a coordinate.
        pairs = [
            (x.span(), y.span())
            for at, y in enumerate(numbers)
            for x in numbers[:at]
            if math.isclose(float(x[0]), point.x * across) and math.isclose(float(y[0]), point.y * down)
        ]
        spans = (*(pairs[-1] if pairs else (point.span, point.span)), point.span)
        points.append(SpokenPoint(point.x, point.y, *map(transcript.tokens_of, spans)))
    return points


def traces_of(pointer: Pointer, examples: Sequence[Example], least: int) -> list[tuple[Transcript, list[SpokenPoint]]]:
    """The model's own traces, leaving out those with fewer than `least` different points."""
    if not pointer.format.has_points:
        raise UserError(f"{pointer.model} answers directly, and this analysis needs a model that points")
    transcripts = answer(pointer, [example for example in examples if example.image is not None])
    traces = [(row, spoken_points(row)) for row in transcripts]
    usable = [(row, points) for row, points in traces if len({(point.x, point.y) for point in points}) >= least]
    if len(usable) < 2:
        said = (
            f"; its first reply was {transcripts[0].reply.text[:80]!r}" if transcripts and transcripts[0].reply else ""
        )
        raise UserError(
            f"this analysis needs two traces of {least} or more points in the {pointer.trace} format, and "
            f"{pointer.model} wrote {len(usable)} in {len(traces)} scenes{said}"
        )
    return usable


def image_attention(
    transcript: Transcript, tokens: Sequence[int], cache: DynamicCache | None = None
) -> dict[int, torch.Tensor]:
    """By token: the attention to the image, (layers, heads, image tokens), of the query that chose it."""
    with Tap(transcript.pointer) as tap:
        kept = tap.record(
            "attention",
            positions=[[token - 1 for token in tokens]],
            keep=lambda weights, _: weights[..., transcript.image_tokens],
        )
        read([transcript], cache)
    return {position + 1: maps for position, maps in zip(kept.positions(0), kept[0].unbind(1), strict=True)}


def transplant(weights: torch.Tensor, donor: torch.Tensor, image_tokens: torch.Tensor, share: Share) -> torch.Tensor:
    """`weights` (..., keys) with their attention to the image spread as in `donor` (..., image tokens).

    The image gets the `share` of attention that the donor gave it, or keeps its own. Text is scaled evenly to fill
    the rest, so each row still sums to 1.
    """
    tokens, donor = image_tokens.to(weights.device), donor.to(weights)
    text = weights.index_fill(-1, tokens, 0)
    rest, given = text.sum(-1, keepdim=True), donor.sum(-1, keepdim=True)
    # A row with no attention to text has none to scale.
    image = torch.where(rest > 0, given, 1) if share == "donor" else 1 - rest
    spread = torch.where(given > 0, donor / given, 1 / len(tokens))
    return torch.where(rest > 0, text / rest * (1 - image), 0).index_copy(-1, tokens, image * spread)
