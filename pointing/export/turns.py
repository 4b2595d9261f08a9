"""Examples rendered as a prompt and an answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.example import Example, Size
from pointing.prompts import fill_prompt
from pointing.traces import Canvas, Trace, TraceFormat


@dataclass(frozen=True)
class Turn:
    example: Example
    prompt: str
    answer: str


def conversation_turns(
    dataset: Dataset, split: str, trace_format: TraceFormat, prompt: str, canvas: Callable[[Size], Canvas]
) -> Iterator[Turn]:
    """Render a split. Examples that have a count but no points are skipped if the format needs points."""
    for example in dataset.examples(split):
        if example.objects is None and trace_format.has_points:
            continue
        try:
            answer = trace_format.render(Trace.of(example), canvas(example.size))
        except UserError as error:
            raise UserError(f"{dataset.folder}, row {example.id}: {error}") from None
        yield Turn(example, fill_prompt(prompt, example.query, example.text), answer)
