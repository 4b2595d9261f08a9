"""What a model must beat to have learnt anything from the images."""

from collections import Counter
from collections.abc import Iterable

from pointing.example import Example
from pointing.replies import Reply


class MeanCount:
    """Always answers the label's mean count in training, rounded. A new label gets the mean of all labels."""

    def __init__(self, training: Iterable[Example]) -> None:
        self._rows: Counter[str | None] = Counter()
        self._objects: Counter[str | None] = Counter()
        for example in training:
            for label in (example.query, None):
                self._rows[label] += 1
                self._objects[label] += example.count

    def reply(self, example: Example) -> Reply:
        label = example.query if example.query in self._rows else None
        return Reply("", "ok", round(self._objects[label] / self._rows[label]))
