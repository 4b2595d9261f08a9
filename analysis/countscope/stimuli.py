"""Lists and images as contexts. Both are made from `kinds`: a number for each item, in reading order."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from analysis.binding.scenes import USUAL_SIDE, cells_across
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

KINDS = 9
"""There are this many kinds, and as many items at most."""

_LISTS = lists.Lists.model_fields


class Wording(Settings):
    question_first: Template = _LISTS["question_first"].default
    question_last: Template = _LISTS["question_last"].default
    image_question: Prompt = "How many {label} are in this image?"
    system: Prompt = "Your task is to count the {label} in an image."
    """Stands before an image, for a question that comes first."""
    instruction: Prompt = _LISTS["direct_prompt"].default
    lead: str | None = None
    """How the reply starts. None: `There are`, or for a model that Pointing trained, as it was taught."""
    items: Annotated[Words, Field(min_length=KINDS)] = lists.FRUITS
    other_items: Words = ("cat", "dog", "horse", "goat", "tiger", "rabbit", "sheep", "mouse", "zebra")
    """For the transfer of additivity."""
    placeholder: str = Field(default="thing", pattern=r"\S")
    placeholder_question: Place = "last"
    copies: int = Field(default=3, ge=1, le=100)
    """How often moved text is repeated in the placeholder. A model that spreads its attention overlooks one copy."""


class Stimuli(ABC):
    def __init__(self, pointer: Pointer, wording: Wording, seed: int) -> None:
        self._pointer, self._wording, self._seed = pointer, wording, seed

    @abstractmethod
    def context(self, kinds: Sequence[int], question: Place = "first", asked: int | None = None) -> Context:
        """A question about all the items, or about those of the kind `asked`."""

    @abstractmethod
    def around(self, context: Context, item: int) -> Positions:
        """An item's tokens, and one more in each direction."""

    @cached_property
    def numerals(self) -> Numerals:
        pointer, lead = self._pointer, self._wording.lead
        if lead is None and pointer.info and not isinstance(pointer.format, NativePoints):
            return Numerals(pointer.chat, lambda count: [pointer.format.render(Trace((), count), Canvas((1, 1)))])
        lead = "There are" if lead is None else lead.rstrip()
        return Numerals(pointer.chat, lambda count: [f"{lead} {count}", f"{lead}{count}"])

    def _rng(self, kinds: Sequence[int]) -> np.random.Generator:
        """The same kinds give the same context, so that experiments share their source runs."""
        return np.random.default_rng([self._seed, len(kinds), *kinds])


class Lists(Stimuli):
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
        counted = None if asked is None else words[asked % len(words)]
        written = self._task.write(items, question, counted, gaps(self._rng(kinds), separators, len(kinds)))
        prompt, chat = fill_prompt(self._wording.instruction, lists.ALL, written.text), self._pointer.chat
        spans = chat.prompt_spans(prompt, None)
        tokens = tuple(_within(spans, span) for span in written.items)
        content = _within(spans, (written.items[0][0], written.items[-1][1]))
        # A token that holds part of an item and a comma belongs to the item.
        taken = {position for item in tokens for position in item}
        return Context(
            (*chat.prompt_ids(prompt, None).tolist(), *self.numerals.lead),
            self.numerals,
            items.count(counted) if counted else len(items),
            tokens,
            tuple(tuple(at for at in _within(spans, span) if at not in taken) for span in written.separators),
            content,
            tuple(at for at in _within(spans, (0, len(prompt))) if at not in content),
        )

    def around(self, context: Context, item: int) -> Positions:
        return tuple(range(context.items[item][0] - 1, context.items[item][-1] + 2))

    @cached_property
    def placeholder(self) -> Context:
        return self.context([0], self._wording.placeholder_question, words=[self._wording.placeholder])

    @cached_property
    def _task(self) -> lists.Lists:
        questions = self._wording.model_dump(include={"question_first", "question_last"})
        return lists.Lists(splits={"any": lists.ListSplit(counts=(1,), per_count=1)}, **questions)


class Images(Stimuli):
    """By default an object fills one image token, so that no other token holds a part of it."""

    def context(
        self, kinds: Sequence[int], question: Place = "first", asked: int | None = None, **looks: Any
    ) -> Context:
        """`looks` are scene settings, such as `canvas`, `size` and `dense`, in place of a grid of image tokens."""
        task = validate_as(type(self._task), self._task.model_dump() | (looks or self.grid(6)), "looks")
        named = [Kind("objects", task.shapes[kind % KINDS], task.colors[kind % len(task.colors)]) for kind in kinds]
        places = sorted(task.arrange(self._rng(kinds), named), key=lambda item: (item.y, item.x))
        objects = [replace(item, shape=kind.shape, color=kind.color) for item, kind in zip(places, named, strict=True)]
        scene = task.example("scene", objects, "objects", len(kinds))
        if asked is None:
            return self._asking(scene, question)
        return self._asking(
            replace(scene, query=plural(task.shapes[asked % KINDS]), answer=list(kinds).count(asked)), question
        )

    def blank(self, size: Size) -> Context:
        """The placeholder: an empty canvas."""
        scene = self._task.model_copy(update={"canvas": size}).example("blank", [], "objects", 0)
        return self._asking(scene, self._wording.placeholder_question)

    def grid(self, cells: int) -> dict[str, Any]:
        """The `looks` of an image of `cells` x `cells` tokens. A family that has no such image gets its usual one."""
        family = self._pointer.chat.family
        for side in range(8 * cells, 64 * cells + 1, 2 * cells):
            if family.resized((side, side)) == (side, side) and len(family.token_boxes((side, side))) == cells**2:
                break
        else:
            side, cells = USUAL_SIDE, cells_across(family)
        # A little room keeps resampling from smearing an object into the next token.
        return {"canvas": (side, side), "grid": cells, "size": (side // cells * 7 // 8,) * 2}

    def around(self, context: Context, item: int) -> Positions:
        assert context.scene
        boxes = self._pointer.chat.family.token_boxes(context.scene.size)
        own = boxes[[context.content.index(position) for position in context.items[item]]]
        return _covering(boxes, np.concatenate([own[:, :2].min(0) - 1, own[:, 2:].max(0) + 1]), context.content)

    @cached_property
    def _task(self) -> SceneTask:
        task = load_task("counting", "countscope")
        assert isinstance(task, SceneTask)
        return task

    def _asking(self, scene: Example, question: Place) -> Context:
        family, wording = self._pointer.chat.family, self._wording
        chat = Chat(family, fill_prompt(wording.system, scene.query)) if question == "first" else self._pointer.chat
        prompt = fill_prompt(f"{wording.image_question} {wording.instruction}".strip(), scene.query)
        ids, boxes = chat.prompt_ids(prompt, scene.size), family.token_boxes(scene.size)
        content = tuple(np.flatnonzero(ids == family.image_token_id).tolist())
        return Context(
            (*ids.tolist(), *self.numerals.lead),
            self.numerals,
            int(scene.answer),
            tuple(_covering(boxes, np.array(item.box), content) for item in scene.objects or ()),
            content=content,
            question=_within(chat.prompt_spans(prompt, scene.size), (0, len(prompt))),
            scene=scene,
        )


def _within(spans: np.ndarray, span: Span) -> Positions:
    """The tokens that hold any of these characters."""
    return tuple(np.flatnonzero((spans[:, 1] > span[0]) & (spans[:, 0] < span[1])).tolist())


def _covering(boxes: np.ndarray, box: np.ndarray, positions: Positions) -> Positions:
    overlaps = ((boxes[:, 2:] > box[:2]) & (boxes[:, :2] < box[2:])).all(1)
    return tuple(np.array(positions)[overlaps].tolist())
