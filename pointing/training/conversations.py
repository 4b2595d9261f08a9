"""Training examples as text: a prompt and its answer in each mode."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.errors import UserError
from pointing.example import Example, SceneObject, Size
from pointing.prompts import fill_prompt
from pointing.traces import Canvas, Point, Trace, TraceFormat
from pointing.traces.order import Order, in_order
from pointing.training.aids import Aids, CountingOn, text_count, text_search

_PLACES_FROM = 1000
_COUNTING_ON_STREAM, _TEXT_REPLAY_STREAM = 1, 2


@dataclass(frozen=True)
class Style:
    """How one mode asks and answers."""

    format: TraceFormat
    prompt: str


@dataclass(frozen=True)
class Conversation:
    """One training row. `turns` has each mode's (prompt, answer); `example` is None for text replay."""

    id: str
    example: Example | None
    turns: dict[str, tuple[str, str]]
    objects: int
    """How many are in its scene or its list."""


@dataclass(frozen=True)
class Conversations:
    """The training split and its aids. Every mode is given the same rows, with the same draws."""

    dataset: Dataset
    styles: Mapping[str, Style]
    aids: Aids
    seed: int
    canvas: Callable[[Size], Canvas] = Canvas
    split: str = "train"
    order: Order = "xy"

    def of_images(self) -> Iterator[Conversation]:
        rng = np.random.default_rng([self.seed, _COUNTING_ON_STREAM])
        return (self.of_example(example, rng) for example in self.dataset.examples(self.split))

    def of_example(self, example: Example, rng: np.random.Generator) -> Conversation:
        counts_on = rng.random() < self.aids.counting_on and example.image is not None
        aid = CountingOn.draw(rng, self._most_already_counted, self.aids.fillers) if counts_on else None
        try:
            turns = self._turns(example, self._trace(example, rng), aid)
        except UserError as error:
            raise UserError(f"{self.dataset.folder}, row {example.id}: {error}") from None
        return Conversation(example.id, example, turns, len(example.objects or ()) or example.count)

    def of_text(self) -> Iterator[Conversation]:
        """Text replay without end: the dataset's own, or else lists of the places in the first training scenes."""
        rng = np.random.default_rng([self.seed, _TEXT_REPLAY_STREAM])
        while TEXT_SPLIT in self.dataset.splits:
            yield from (replace(self.of_example(row, rng), example=None) for row in self.dataset.examples(TEXT_SPLIT))
        examples = list(self.dataset.examples("train", _PLACES_FROM, images=False))
        canvas = self.canvas(examples[0].size)
        points = [point for example in examples if example.size == canvas.size for point in Trace.of(example).points]
        places: list[Point] = list({(point.x, point.y): point for point in points}.values())
        if not places:
            raise UserError(f"text replay needs objects with positions in the first rows of {self.dataset.folder}")
        kinds, targets = self._kinds_and_targets(examples) if examples[0].is_search else ([], [])
        for index in itertools.count():
            if targets:
                listed, trace = text_search(rng, places, canvas, targets[rng.integers(len(targets))], kinds)
            else:
                listed, trace = text_count(rng, places, canvas, self._count_to, self.order)
            turns = {
                mode: (
                    ", ".join(listed) + (fill_prompt(style.prompt, trace.label) if targets else ""),
                    style.format.render(trace, canvas),
                )
                for mode, style in self.styles.items()
            }
            yield Conversation(f"text-replay-{index}", None, turns, len(listed))

    @property
    def _count_to(self) -> int:
        """The highest number that the aids teach."""
        splits = self.dataset.card.splits
        usual = splits[TEXT_SPLIT].max_count if TEXT_SPLIT in splits else 2 * splits["train"].max_count
        return self.aids.count_to or max(1, usual)

    @property
    def _most_already_counted(self) -> int:
        return max(1, self._count_to - self.dataset.card.splits["train"].max_count)

    def _kinds_and_targets(self, examples: list[Example]) -> tuple[list[SceneObject], list[SceneObject]]:
        """An object of each label, and those that text may search for: all but what only a test split asks about."""
        kinds = list({item.label: item for example in examples for item in example.objects or ()}.values())
        held_out = set().union(*map(self.dataset.labels, self.dataset.splits)) - self.dataset.labels("train")
        return kinds, [kind for kind in kinds if kind.label not in held_out]

    def _trace(self, example: Example, rng: np.random.Generator) -> Trace:
        trace = Trace.of(example)
        if self.order == "xy":
            return trace
        if example.is_search or example.text:
            raise UserError("a search, and a list that is given as text, have their own order; set --point_order xy")
        # A stream of its own: runs that differ only in their order get the same aids on the same rows.
        return replace(trace, points=tuple(in_order(trace.points, self.order, rng.spawn(1)[0])))

    def _turns(self, example: Example, trace: Trace, aid: CountingOn | None) -> dict[str, tuple[str, str]]:
        if aid and example.is_search:
            raise UserError("it is a search, which has no count to go on from; set --counting_on 0")
        canvas, turns = (self.canvas if example.image else Canvas)(example.size), {}
        for mode, style in self.styles.items():
            if style.format.has_points and example.objects is None:
                raise UserError("it has a count but no points to learn from; train with --modes direct")
            prompt = fill_prompt(style.prompt, example.query, example.text)
            turns[mode] = (
                (aid.prompt(prompt) if aid else prompt),
                style.format.render(aid.trace(trace) if aid else trace, canvas),
            )
        return turns
