"""Does a string hold as many c as a board has black stones, or another string has c? (Bottleneck paper, 3.3.)"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

from pydantic import Field

from data_gen.tasks.boards import Boards, BoardSplit
from data_gen.tasks.task import scene_rng
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.example import Example
from pointing.scoring.baseline import Baselines
from pointing.traces.reply import Reply

_NEAR = 5

Negatives = Literal["easy", "hard"]


class ComparisonSplit(BoardSplit):
    """Each count comes once with an equal string and once with an unequal one, so chance is 50%."""

    negatives: Negatives | None = None
    """None: the task's own."""

    @property
    def rows(self) -> int:
        return 2 * super().rows

    def count_at(self, index: int) -> int:
        return super().count_at(index // 2)


class Comparison(Boards):
    name = "comparison"

    strings: Literal["letters"] = "letters"
    negatives: Negatives = "easy"
    """An `easy` unequal string has any other count, as in the authors' code. A `hard` one is within 1-5."""
    splits: Mapping[str, ComparisonSplit] = Field(min_length=1)

    def sample(self, seed: int, split: str, index: int) -> Example:
        first, rng = super().sample(seed, split, index), scene_rng(seed, f"{split} compared", index)
        reach = _NEAR if (self.splits[split].negatives or self.negatives) == "hard" else self.board**2
        others = [count for count in range(self.board**2 + 1) if 0 < abs(count - first.count) <= reach]
        same = index % 2 == 0
        second = self.spell(self.string(rng, first.count if same else others[rng.integers(len(others))]))
        return replace(first, answer=same, text=f"{first.text} {second}" if first.text else second)


def image_blind(dataset: Dataset) -> Baselines:
    """Two rules that see only the second string: "equal" if its count is within the boards' limit, or the text's."""

    def within(split: str) -> Callable[[Example], Reply]:
        return lambda example: Reply("", "ok", second_count(example) <= dataset.card.splits[split].max_count)

    return {"image-blind, low": within("train"), "image-blind, high": within(TEXT_SPLIT)}


def second_count(example: Example) -> int:
    """The number of c in the string that is compared with."""
    return (example.text or "").rpartition("[")[2].count("c")
