"""A training example as text: augmented, given its auxiliary signals, and rendered as a prompt and an answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from PIL import Image

from pointing.config.run import PointOrder, RunConfig
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.errors import UserError
from pointing.example import Example, SceneObject
from pointing.models import Family
from pointing.prompts import fill_prompt
from pointing.traces import Canvas, Point, Trace, TraceFormat, trace_format
from pointing.traces.format import sort_points
from pointing.training.data.auxiliary import LONGEST_SEARCH, AuxiliarySignals, CountingOn, text_count, text_search
from pointing.training.data.sources import Source, SourceExample
from pointing.transforms import Augmentation

_PLACES_FROM = 1000
# Each kind of draw has its own random stream, so that changing one setting leaves the other draws as they were.
_COUNTING_ON, _TEXT_REPLAY, _AUGMENTATION, _ORDER, _WINDOW, _TOKEN_DROPOUT, _SHIFT = range(1, 8)
WINDOW_SHARE = 0.5
"""With a sliding window, the share of training traces that start from a given point."""


@dataclass(frozen=True)
class PromptStyle:
    """The trace format and the prompt template of one mode."""

    format: TraceFormat
    prompt: str

    @classmethod
    def from_config(cls, config: RunConfig, mode: str) -> "PromptStyle":
        trace, prompt = trace_format(config.trace_for(mode)), config.prompt_for(mode)
        return cls(trace, trace.prompt if prompt is None else prompt)


@dataclass(frozen=True)
class Conversation:
    """One draw of a training example. It does not depend on the mode, so every mode sees the same draws."""

    id: str
    trace: Trace
    canvas: Canvas
    augmented: SourceExample | None
    """The example after augmentation. None for a list that text replay made up."""
    question: Callable[[str], str]
    """Makes the prompt from a mode's template."""
    counting_on: CountingOn | None = None
    """Set if the numbering starts after an earlier count, which `trace` includes."""
    given_point: int | None = None
    """Set if a trace is to start at this one of its points, as it does after a sliding window has moved."""
    token_dropout: np.ndarray | None = None
    """For each image token, whether it is dropped if its cell is empty."""
    patch_shift: tuple[int, int] = (0, 0)
    """How many patches the image was shifted by, across and down."""

    def render(self, style: PromptStyle) -> tuple[str, str]:
        """The prompt and the answer."""
        try:
            has_count_only = self.augmented and self.augmented.example.objects is None
            if has_count_only and style.format.has_points:
                raise UserError("it has a count but no points to learn from; train with --modes direct")
            prompt = self.question(style.prompt)
            # The index of a given point states the earlier count. Without one, the prompt must.
            if self.counting_on and (self.given_point is None or not style.format.has_points):
                prompt = self.counting_on.prompt(prompt)
            return prompt, style.format.render(self.trace, self.canvas)
        except UserError as error:
            raise UserError(f"row {self.id}: {error}") from None


@dataclass(frozen=True)
class Conversations:
    """The conversations of a run. Indices below `len(source)` are its examples, and those above are text replay."""

    dataset: Dataset
    source: Source
    text_source: Source | None
    """The dataset's own text-only examples. Without them, text replay generates lists."""
    seed: int
    signals: AuxiliarySignals
    augmentation: Augmentation
    order: PointOrder
    family: Family | None
    """None while the model is still to be built from a sample of these conversations."""

    def get(self, index: int, epoch: int = 0) -> Conversation:
        def rng(stream: int) -> np.random.Generator:
            return np.random.default_rng([self.seed, stream, epoch, index])

        number = index - len(self.source)
        if number >= 0 and not self.text_source:
            return self._text_list(number, rng(_TEXT_REPLAY))
        item = (
            self.text_source[number % len(self.text_source)] if self.text_source and number >= 0 else self.source[index]
        )
        try:
            if self.augmentation.is_active and item.load_image:
                item = self._augmented(item, item.load_image, rng(_AUGMENTATION))
            if self.signals.shift_patches and self.family and item.load_image and not item.example.text:
                patches = self.family.patches_across or 1
                across, down = rng(_SHIFT).integers(patches, size=2).tolist()
                item = item.shifted(across / patches, down / patches)
                return replace(self._conversation(item, rng), patch_shift=(across, down))
            return self._conversation(item, rng)
        except UserError as error:
            raise UserError(f"row {item.example.id}: {error}") from None

    def object_counts(self, text_examples: int) -> np.ndarray:
        """The objects in each example's scene, and then in each of `text_examples` lists."""
        if self.text_source:
            texts = np.resize(self.text_source.object_counts(), text_examples)
        else:
            texts = np.fromiter(map(self._list_length, range(text_examples)), int)
        return np.concatenate([self.source.object_counts(), texts])

    def _augmented(
        self, item: SourceExample, load_image: Callable[[], Image.Image], rng: np.random.Generator
    ) -> SourceExample:
        transform = self.augmentation.draw(item.example, rng)
        others = transform.warp.objects(item.other_objects)
        return SourceExample(transform.example(item.example), lambda: transform.image(load_image()), others)

    def _conversation(self, item: SourceExample, rng: Callable[[int], np.random.Generator]) -> Conversation:
        example, family = item.example, self.family if item.load_image else None
        trace = Trace.of(example)
        if family and family.coordinate_tokens:
            trace = replace(
                trace, points=tuple(family.coordinate_tokens.snap(point, example.size) for point in trace.points)
            )
        if self.order != "xy":
            if example.is_search or example.text:
                raise UserError(
                    "a search, and a list that is given as text, have their own order; set --point_order xy"
                )
            band = 1.0
            if family and self.order in ("columns", "rows"):
                band = (family.token_width if self.order == "columns" else family.token_height)(example.size)
            trace = replace(trace, points=tuple(sort_points(trace.points, self.order, rng(_ORDER), band)))
        counting_on, given_point = self._starting_state(example, trace, rng) if item.load_image else (None, None)
        question = partial(fill_prompt, label=example.query, text=example.text)
        canvas = Canvas(example.size, family.resized(example.size) if family else None)
        trace = counting_on.trace(trace) if counting_on else trace
        dropout = None
        if family and self.signals.image_token_dropout:
            draws, tokens = rng(_TOKEN_DROPOUT), len(family.token_boxes(example.size))
            dropout = draws.random(tokens) < draws.uniform(0, self.signals.image_token_dropout)
        return Conversation(example.id, trace, canvas, item, question, counting_on, given_point, dropout)

    def _starting_state(
        self, example: Example, trace: Trace, rng: Callable[[int], np.random.Generator]
    ) -> tuple[CountingOn | None, int | None]:
        """Draw the count that the numbering starts after, and the point that the trace starts at."""
        if self.signals.window and trace.points and (draws := rng(_WINDOW)).random() < WINDOW_SHARE:
            counted = 0 if example.is_search else int(draws.integers(self._max_already_counted + 1))
            return CountingOn(counted, 0) if counted else None, int(draws.integers(len(trace.points)))
        if self.signals.counting_on and (draws := rng(_COUNTING_ON)).random() < self.signals.counting_on:
            if example.is_search:
                raise UserError("it is a search, which has no count to go on from; set --counting_on 0")
            return CountingOn.draw(draws, self._max_already_counted, self.signals.fillers), None
        return None, None

    def _text_list(self, number: int, rng: np.random.Generator) -> Conversation:
        """A list of places from the first training scenes, to count or to search."""
        canvas, places, kinds, targets = self._text_material
        length = self._list_length(number)
        if targets:
            listed, trace = text_search(rng, places, canvas, length, targets[rng.integers(len(targets))], kinds)
        else:
            listed, trace = text_count(rng, places, canvas, length, self.order)

        def question(template: str) -> str:
            return ", ".join(listed) + (fill_prompt(template, trace.label) if targets else "")

        return Conversation(f"text-replay-{number}", trace, canvas, None, question)

    def _list_length(self, number: int) -> int:
        """The length of a generated list. It does not depend on the epoch, so a curriculum can select by it."""
        *_, targets = self._text_material
        return 1 + number % (LONGEST_SEARCH if targets else self.count_to)

    @cached_property
    def _text_material(self) -> tuple[Canvas, list[Point], list[SceneObject], list[SceneObject]]:
        examples = list(self.dataset.examples("train", _PLACES_FROM, images=False))
        size = examples[0].size
        points = [point for example in examples if example.size == size for point in Trace.of(example).points]
        places = list({(point.x, point.y): point for point in points}.values())
        if not places:
            raise UserError(f"text replay needs objects with positions in the first rows of {self.dataset.folder}")
        kinds, targets = self._kinds_and_targets(examples) if examples[0].is_search else ([], [])
        return Canvas(size, self.family.resized(size) if self.family else None), places, kinds, targets

    @property
    def count_to(self) -> int:
        """The largest count that text replay, counting on and a sliding window use."""
        splits = self.dataset.card.splits
        usual = splits[TEXT_SPLIT].max_count if TEXT_SPLIT in splits else 2 * splits["train"].max_count
        return self.signals.count_to or max(1, usual)

    @property
    def _max_already_counted(self) -> int:
        return max(1, self.count_to - self.dataset.card.splits["train"].max_count)

    def _kinds_and_targets(self, examples: list[Example]) -> tuple[list[SceneObject], list[SceneObject]]:
        """An object of each label, and those that text may search for: all but what only a test split asks about."""
        kinds = list({item.label: item for example in examples for item in example.objects or ()}.values())
        held_out = set().union(*map(self.dataset.labels, self.dataset.splits)) - self.dataset.labels("train")
        return kinds, [kind for kind in kinds if kind.label not in held_out]
