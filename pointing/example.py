"""`Example`, the unit of every dataset: one question about one image, with its labelled objects."""

from dataclasses import dataclass

Answer = int | bool
Box = tuple[float, float, float, float]
Size = tuple[int, int]


@dataclass(frozen=True, slots=True)
class SceneObject:
    """An object's centre, in pixels from the top left corner of the upright image.

    `box` is (left, top, right, bottom) in the same pixels.
    """

    x: float
    y: float
    label: str = "objects"
    box: Box | None = None
    shape: str | None = None
    color: str | None = None


@dataclass(frozen=True, slots=True)
class Example:
    """An image, a question about it and the answer. It holds no target text, so every mode shares it.

    `image` is the content of an image file, or None for a text-only example. `query` is what the question asks
    about. `objects` is None when the source gives counts only, and empty when there are none.

    A whole number answers "how many?", and `objects` are then what is counted. True or False answers "is there
    one?", and `objects` are then all that must be searched: a target is one whose label is the `query`.
    """

    id: str
    image_id: str
    image: bytes | None
    width: int
    height: int
    task: str
    query: str
    answer: Answer
    objects: tuple[SceneObject, ...] | None
    text: str | None = None
    """Text to read instead of the image, or with it. It is placed before the prompt."""

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def is_search(self) -> bool:
        return isinstance(self.answer, bool)

    @property
    def count(self) -> int:
        """The number of counted objects, or of targets in a search. Results are grouped by it."""
        if self.objects is None:
            return int(self.answer)
        return sum(item.label == self.query for item in self.objects) if self.is_search else len(self.objects)

    @property
    def route(self) -> tuple[SceneObject, ...]:
        """The objects that a trace points at, sorted by x and then y. A search stops at its first target."""
        objects = sorted(self.objects or (), key=lambda item: (item.x, item.y))
        found = (index for index, item in enumerate(objects, 1) if self.is_search and item.label == self.query)
        return tuple(objects[: next(found, None)])
