"""Comparing two counts (bottleneck paper, 3.3).

The question is whether a string has as many letters c as a board has black stones, or as another string has letters c.
"""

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

_MAX_HARD_DIFFERENCE = 5

Negatives = Literal["easy", "hard"]


class ComparisonSplit(BoardSplit):
    """Each count appears once with an equal string and once with an unequal one, so chance accuracy is 50%."""

    negatives: Negatives | None = None
    """If None, the task's setting is used."""

    @property
    def rows(self) -> int:
        return 2 * super().rows

    def count_at(self, index: int) -> int:
        return super().count_at(index // 2)


class Comparison(Boards):
    name = "comparison"

    strings: Literal["letters"] = "letters"
    negatives: Negatives = "easy"
    """An `easy` negative has any other count, as in the authors' code. A `hard` negative differs by 1 to 5."""
    splits: Mapping[str, ComparisonSplit] = Field(min_length=1)

    def sample(self, seed: int, split: str, index: int) -> Example:
        first = super().sample(seed, split, index)
        rng = scene_rng(seed, f"{split} compared", index)
        max_difference = (
            _MAX_HARD_DIFFERENCE if (self.splits[split].negatives or self.negatives) == "hard" else self.board**2
        )
        unequal_counts = [count for count in range(self.board**2 + 1) if 0 < abs(count - first.count) <= max_difference]
        is_equal = index % 2 == 0
        count = first.count if is_equal else unequal_counts[rng.integers(len(unequal_counts))]
        second = self.format_letters(self.sample_letters(rng, count))
        return replace(first, answer=is_equal, text=f"{first.text} {second}" if first.text else second)


def image_blind(dataset: Dataset) -> Baselines:
    """Return two baselines that see only the second string.

    Each answers "equal" if the string's count is at most the largest training count: that of the boards for the low
    baseline, and that of the text split for the high one.
    """

    def rule_for(split: str) -> Callable[[Example], Reply]:
        return lambda example: Reply("", "ok", second_count(example) <= dataset.card.splits[split].max_count)

    return {"image-blind, low": rule_for("train"), "image-blind, high": rule_for(TEXT_SPLIT)}


def second_count(example: Example) -> int:
    """Return the number of letters c in the example's second string."""
    return (example.text or "").rpartition("[")[2].count("c")
