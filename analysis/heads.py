"""Answering with some attention heads silenced."""

from collections.abc import Collection, Sequence

import torch

from analysis.taps import Rows, Tap
from analysis.transcripts import Transcript, answer
from pointing.example import Example
from pointing.inference.pointer import Pointer
from pointing.traces.reply import Reply

Head = tuple[int, int]
"""A layer, and a head in it."""


def answer_without(
    pointer: Pointer, examples: Sequence[Example], heads: Collection[Head], in_question: bool = False
) -> list[Reply]:
    """Replies when the outputs of `heads` are zero for every token of the reply, and perhaps of the question too."""
    lengths = [len(Transcript.asking(pointer, example).prompt_ids) for example in examples]
    starts = (torch.tensor(lengths) - 1) * (not in_question)

    def silence(outputs: torch.Tensor, rows: Rows) -> torch.Tensor:
        outputs[:, [head for layer, head in heads if layer == rows.layer]] = 0
        return outputs

    with Tap(pointer) as tap:
        tap.edit("heads", silence, {layer for layer, _ in heads}, lambda example, at: at >= starts[example])
        return [row.reply for row in answer(pointer, examples, None) if row.reply]
