"""Builds contexts from lists and images. Both are specified by `kinds`: one integer per item, in reading order."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from analysis.binding.scenes import DEFAULT_IMAGE_SIDE, tokens_per_side
from analysis.countscope.context import Context, Positions
from analysis.countscope.numerals import Numerals
from data_gen.tasks import lists, load_task
from data_gen.tasks.lists import Place, Separators, Span, Template, Words, gaps, plural
from data_gen.tasks.scene import Kind, SceneTask
from data_gen.tasks.task import Prompt
from pointing.config import Settings, validate_as
from pointing.example import Example, Size
from pointing.inference.pointer import Pointer
from pointing.models.chat import Chat
from pointing.prompts import fill_prompt
from pointing.traces import Canvas, Trace
from pointing.traces.native import NativePoints

NUM_KINDS = 9
"""The number of item kinds, which is also the maximum number of items."""

_LIST_TASK_FIELDS = lists.Lists.model_fields


class Wording(Settings):
    """The prompts and item names that CountScope uses. `{label}` stands for what is counted, and `{list}` for the list.

    Args:
        question_first: The template for a list that follows its question.
        question_last: The template for a list that precedes its question.
        image_question: The question about an image.
        system: The system prompt that precedes an image when the question comes first.
        instruction: The instruction on how to answer, which is added to every question.
        lead: The start of the reply. The default is `There are` or, for a model that Pointing trained, the start of its
            own answer format.
        items: The names of the item kinds. At least nine are required.
        other_items: The item names used to test whether additivity transfers to other items.
        placeholder: The single item of the placeholder list.
        placeholder_question: Whether the question comes `"first"` or `"last"` in the placeholder context.
        copies: The number of times that patched text is repeated in the placeholder. A model with diffuse attention can
            overlook a single copy.

    Example:
        >>> scope = CountScope(pointer, Wording(lead="The count is", copies=1))
    """

    question_first: Template = _LIST_TASK_FIELDS["question_first"].default
    question_last: Template = _LIST_TASK_FIELDS["question_last"].default
    image_question: Prompt = "How many {label} are in this image?"
    system: Prompt = "Your task is to count the {label} in an image."
    instruction: Prompt = _LIST_TASK_FIELDS["direct_prompt"].default
    lead: str | None = None
    items: Annotated[Words, Field(min_length=NUM_KINDS)] = lists.FRUITS
    other_items: Words = ("cat", "dog", "horse", "goat", "tiger", "rabbit", "sheep", "mouse", "zebra")
    placeholder: str = Field(default="thing", pattern=r"\S")
    placeholder_question: Place = "last"
    copies: int = Field(default=3, ge=1, le=100)


class Stimuli(ABC):
    """The interface for building counting contexts in one modality."""

    def __init__(self, pointer: Pointer, wording: Wording, seed: int) -> None:
        self._pointer, self._wording, self._seed = pointer, wording, seed

    @abstractmethod
    def context(self, kinds: Sequence[int], question: Place = "first", asked: int | None = None) -> Context:
        """Build a counting context.

        Args:
            kinds: The kind of each item, in reading order.
            question: Whether the question comes `"first"` or `"last"`.
            asked: The kind to count. By default all items are counted.
        """

    @abstractmethod
    def item_with_neighbours(self, context: Context, item: int) -> Positions:
        """Return the positions of an item's tokens, extended by one token in each direction."""

    @cached_property
    def numerals(self) -> Numerals:
        pointer, lead = self._pointer, self._wording.lead
        if lead is None and pointer.info and not isinstance(pointer.format, NativePoints):
            return Numerals(pointer.chat, lambda count: [pointer.format.render(Trace((), count), Canvas((1, 1)))])
        lead = "There are" if lead is None else lead.rstrip()
        return Numerals(pointer.chat, lambda count: [f"{lead} {count}", f"{lead}{count}"])

    def _rng(self, kinds: Sequence[int]) -> np.random.Generator:
        """Return a generator seeded by `kinds`, so that experiments build identical contexts and share cached runs."""
        return np.random.default_rng([self._seed, len(kinds), *kinds])


class Lists(Stimuli):
    """Builds text contexts from lists of words."""

    def context(
        self,
        kinds: Sequence[int],
        question: Place = "first",
        asked: int | None = None,
        separators: Separators = "commas",
        words: Sequence[str] | None = None,
    ) -> Context:
        words = words or self._wording.items
        items = [words[kind % len(words)] for kind in kinds]
        counted_word = None if asked is None else words[asked % len(words)]
        written = self._task.write(items, question, counted_word, gaps(self._rng(kinds), separators, len(kinds)))
        prompt, chat = fill_prompt(self._wording.instruction, lists.ALL, written.text), self._pointer.chat
        spans = chat.prompt_spans(prompt, None)
        item_tokens = tuple(_tokens_in_span(spans, span) for span in written.items)
        content = _tokens_in_span(spans, (written.items[0][0], written.items[-1][1]))
        # A token that spans both an item and a comma is assigned to the item.
        item_positions = {position for item in item_tokens for position in item}
        separator_tokens = tuple(
            tuple(position for position in _tokens_in_span(spans, span) if position not in item_positions)
            for span in written.separators
        )
        return Context(
            ids=(*chat.prompt_ids(prompt, None).tolist(), *self.numerals.common_prefix),
            numerals=self.numerals,
            count=items.count(counted_word) if counted_word else len(items),
            items=item_tokens,
            separators=separator_tokens,
            content=content,
            question=tuple(
                position for position in _tokens_in_span(spans, (0, len(prompt))) if position not in content
            ),
        )

    def item_with_neighbours(self, context: Context, item: int) -> Positions:
        return tuple(range(context.items[item][0] - 1, context.items[item][-1] + 2))

    @cached_property
    def placeholder(self) -> Context:
        return self.context([0], self._wording.placeholder_question, words=[self._wording.placeholder])

    @cached_property
    def _task(self) -> lists.Lists:
        questions = self._wording.model_dump(include={"question_first", "question_last"})
        return lists.Lists(splits={"any": lists.ListSplit(counts=(1,), per_count=1)}, **questions)


class Images(Stimuli):
    """Builds image contexts. By default each object fills one image token, so that no other token shows part of it."""

    def context(
        self, kinds: Sequence[int], question: Place = "first", asked: int | None = None, **scene_settings: Any
    ) -> Context:
        """Build a context. `scene_settings`, such as `canvas`, `size` and `dense`, replace the default token grid."""
        task = validate_as(type(self._task), self._task.model_dump() | (scene_settings or self.grid(6)), "looks")
        object_kinds = [
            Kind("objects", task.shapes[kind % NUM_KINDS], task.colors[kind % len(task.colors)]) for kind in kinds
        ]
        placed = sorted(task.arrange(self._rng(kinds), object_kinds), key=lambda obj: (obj.y, obj.x))
        objects = [
            replace(obj, shape=kind.shape, color=kind.color) for obj, kind in zip(placed, object_kinds, strict=True)
        ]
        scene = task.example("scene", objects, "objects", len(kinds))
        if asked is not None:
            scene = replace(scene, query=plural(task.shapes[asked % NUM_KINDS]), answer=list(kinds).count(asked))
        return self._scene_context(scene, question)

    def blank(self, size: Size) -> Context:
        """Build the placeholder context for images, which shows an empty canvas."""
        scene = self._task.model_copy(update={"canvas": size}).example("blank", [], "objects", 0)
        return self._scene_context(scene, self._wording.placeholder_question)

    def grid(self, cells: int) -> dict[str, Any]:
        """Return the scene settings for an image of `cells` x `cells` tokens.

        If the model family cannot produce that grid, the grid of its default image size is used.
        """
        family = self._pointer.chat.family
        for side in range(8 * cells, 64 * cells + 1, 2 * cells):
            if family.resized((side, side)) == (side, side) and len(family.token_boxes((side, side))) == cells**2:
                break
        else:
            side, cells = DEFAULT_IMAGE_SIDE, tokens_per_side(family)
        # A small margin prevents resampling from blurring an object into the neighbouring token.
        return {"canvas": (side, side), "grid": cells, "size": (side // cells * 7 // 8,) * 2}

    def item_with_neighbours(self, context: Context, item: int) -> Positions:
        assert context.scene
        boxes = self._pointer.chat.family.token_boxes(context.scene.size)
        item_boxes = boxes[[context.content.index(position) for position in context.items[item]]]
        expanded = np.concatenate([item_boxes[:, :2].min(0) - 1, item_boxes[:, 2:].max(0) + 1])
        return _tokens_in_box(boxes, expanded, context.content)

    @cached_property
    def _task(self) -> SceneTask:
        task = load_task("counting", "countscope")
        assert isinstance(task, SceneTask)
        return task

    def _scene_context(self, scene: Example, question: Place) -> Context:
        family, wording = self._pointer.chat.family, self._wording
        asks_first = question == "first" and family.takes_system_prompt
        chat = Chat(family, fill_prompt(wording.system, scene.query)) if asks_first else self._pointer.chat
        prompt = fill_prompt(f"{wording.image_question} {wording.instruction}".strip(), scene.query)
        ids, boxes = chat.prompt_ids(prompt, scene.size), family.token_boxes(scene.size)
        content = tuple(np.flatnonzero(ids == family.image_token_id).tolist())
        return Context(
            ids=(*ids.tolist(), *self.numerals.common_prefix),
            numerals=self.numerals,
            count=int(scene.answer),
            items=tuple(_tokens_in_box(boxes, np.array(item.box), content) for item in scene.objects or ()),
            content=content,
            question=_tokens_in_span(chat.prompt_spans(prompt, scene.size), (0, len(prompt))),
            scene=scene,
        )


def _tokens_in_span(spans: np.ndarray, span: Span) -> Positions:
    """Return the positions of the tokens that overlap a character span."""
    return tuple(np.flatnonzero((spans[:, 1] > span[0]) & (spans[:, 0] < span[1])).tolist())


def _tokens_in_box(boxes: np.ndarray, box: np.ndarray, positions: Positions) -> Positions:
    """Return the positions of the image tokens that overlap a pixel box."""
    overlaps = ((boxes[:, 2:] > box[:2]) & (boxes[:, :2] < box[2:])).all(1)
    return tuple(np.array(positions)[overlaps].tolist())
