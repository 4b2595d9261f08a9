"""One question about one image."""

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

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def count(self) -> int:
        """The number that results are grouped by."""
        return int(self.answer) if self.objects is None else len(self.objects)
