"""`Trace`, the points and answer of one reply, and `TraceFormat`, which converts it to and from text."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pointing.config.sections import PointOrder
from pointing.example import Answer, Example, Size
from pointing.prompts import QUESTION, fill_prompt

Frame = Literal["percent", "thousandths", "resized_pixels"]


@dataclass(frozen=True, slots=True)
class Point:
    """A position in pixels of the original image. For a parsed point, `text[slice(*span)]` is its source text."""

    x: float
    y: float
    shape: str | None = None
    color: str | None = None
    span: tuple[int, int] | None = field(default=None, compare=False)
    confidence: float | None = field(default=None, compare=False)
    """From 0 to 1, or None if it is not known."""


def positions_of(points: Sequence[Point]) -> np.ndarray:
    """(points, 2): each point's x and y."""
    return np.array([(point.x, point.y) for point in points]).reshape(-1, 2)


@dataclass(frozen=True, slots=True)
class Trace:
    """Points in the order in which they are written, numbered from `first`, and the final answer."""

    points: tuple[Point, ...]
    answer: Answer
    label: str = "objects"
    first: int = 1

    @classmethod
    def of(cls, example: Example) -> "Trace":
        """The target trace of a labelled example."""
        points = tuple(Point(item.x, item.y, item.shape, item.color) for item in example.route)
        return cls(points, example.answer, example.query or "objects")


@dataclass(frozen=True, slots=True)
class Canvas:
    """An image's size, and its size after the model's processor has resized it (None: unchanged)."""

    size: Size
    resized: Size | None = None

    @classmethod
    def of(cls, size: Size, resized: Size | None = None) -> "Canvas":
        """The canvas of an example. Text with no size gets 100x100, so that its points stay in percent."""
        return cls(size if all(size) else (100, 100), resized)

    def scale(self, frame: Frame) -> tuple[float, float]:
        """Units of `frame` per original pixel, across and down."""
        extents = {"percent": (100, 100), "thousandths": (1000, 1000), "resized_pixels": self.resized or self.size}
        across, down = extents[frame]
        return across / self.size[0], down / self.size[1]


class TraceFormat(ABC):
    """Converts between a `Trace` and text. Subclass it to add a format, and declare its coordinate `frame`."""

    frame: Frame | None
    """None for a format without points."""
    prompt: str
    """The default instruction. `{label}` stands for what is counted."""
    question_prompt: str = QUESTION
    """The default instruction for an example that has a question of its own."""
    words_prompt: str | None = None
    """The same for a question with an answer in words, if it differs."""
    y_first: bool = False
    """Whether a point states its y before its x."""
    describes: bool = False
    """Whether each point states a shape and a colour."""
    states_total: bool = True
    """Whether the text states the answer. If not, the answer is the number of points."""
    needs_own_prompt: bool = False
    """Whether a model writes this format only when `prompt` asks for it, so that a dataset's prompt is not used."""
    free_tokens: int = 32
    """Tokens to allow in a reply beyond those that `render` writes."""
    supports_window: bool = False
    """Whether a trace can be continued from one point alone. If so, the format must implement `point_spans`."""
    coordinate_suffixes: tuple[str, str] = ", ", ")"
    """The text that follows a point's x, and its y. A coordinate token includes it."""

    @abstractmethod
    def render(self, trace: Trace, canvas: Canvas) -> str: ...

    @abstractmethod
    def parse(self, text: str, canvas: Canvas) -> Trace | None:
        """The trace that `text` states, or None if it is malformed. Never raises."""

    def parse_words(self, text: str, canvas: Canvas) -> Trace | None:
        """As `parse`, for a question whose answer is text."""
        return self.parse(text, canvas)

    def ask(
        self,
        prompt: str,
        label: str,
        text: str | None = None,
        question: str | None = None,
        in_words: bool | None = None,
    ) -> str:
        """The text of the user's turn. An example's own question takes the place of a `prompt` that cannot hold it."""
        if question is not None and QUESTION not in prompt:
            prompt = (self.words_prompt if in_words else None) or self.question_prompt
        return fill_prompt(prompt, label, text, question)

    def ask_about(self, example: Example, prompt: str) -> str:
        """The text of the user's turn for a labelled example."""
        return self.ask(prompt, example.query, example.text, example.question, example.question_type.in_words)

    def parse_verdict(self, text: str) -> bool | None:
        """The yes or no of a text in which `parse` finds a count, for a question that asks for one."""
        return None

    def index_pieces(self, index: int) -> list[str]:
        """The texts in a point that hold its running index. With coordinate tokens, each is one token."""
        return [f", {index}:("]

    def attribute_pieces(self, shape: str | None, color: str | None) -> list[str]:
        """The texts in a point that describe its object. Image tokens are labelled with them."""
        return []

    def point_spans(self, text: str) -> list[tuple[int, int]]:
        """Where each complete point starts and ends in `text`, which may be any part of a trace."""
        raise NotImplementedError

    @property
    def has_points(self) -> bool:
        return self.frame is not None

    @property
    def mode(self) -> str:
        return "point" if self.has_points else "direct"


def without_thinking(text: str) -> str:
    """Blank out a reasoning model's thoughts, keeping the rest in place. Its `<think>` may have been in the prompt."""
    thoughts, end, answer = text.partition("</think>")
    is_thinking = end and (thoughts.lstrip().startswith("<think>") or answer.startswith("\n"))
    return answer.rjust(len(text)) if is_thinking else text


def words_after(marker: str, text: str) -> str | None:
    """The rest of the line after the last `marker` and its colon. The marker is a regular expression."""
    found = re.findall(rf"\b{marker}\**:\**[ \t]*+(.+)", without_thinking(text), re.IGNORECASE)
    return found[-1].strip() if found else None


def sort_points(points: Sequence[Point], order: PointOrder, rng: np.random.Generator, band: float = 1.0) -> list[Point]:
    """Sort points. `xy` is by x and then y, as in the binding paper. `raster` is by y and then x.

    `columns` goes down each column of `band` pixels in turn, and `rows` along each row. Unlike `xy` and `raster`, they
    do not swap two distant points when one of them moves by a pixel, unless that crosses into another band.
    """
    if order == "shuffled":
        return [points[index] for index in rng.permutation(len(points))]
    if order == "columns":
        return sorted(points, key=lambda point: (point.x // band, point.y, point.x))
    if order == "rows":
        return sorted(points, key=lambda point: (point.y // band, point.x, point.y))
    return sorted(points, key=lambda point: (point.x, point.y) if order == "xy" else (point.y, point.x))
