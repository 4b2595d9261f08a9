"""What every task provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from pointing.config import Settings
from pointing.example import Example
from pointing.prompts import check_prompt

MAX_OBJECTS = 1000
MAX_SCENES_PER_COUNT = 10_000_000

Prompt = Annotated[str, AfterValidator(check_prompt)]


def parse_counts(value: Any) -> Any:
    """`11-15`, `3,5,8-10` or `7` as a list of counts. A list is left as it is."""
    if isinstance(value, list | tuple):
        return value
    counts: list[int] = []
    for part in str(value).replace("\N{EN DASH}", "-").split(","):
        ends = [end.strip() for end in part.split("-")]
        if len(ends) > 2 or not all(end.isdecimal() for end in ends) or int(ends[0]) > int(ends[-1]):
            raise ValueError(f"{value!r} is not a count, a range such as 11-15, or a list such as 3,5,8")
        if int(ends[-1]) > MAX_OBJECTS:
            raise ValueError(f"a scene holds at most {MAX_OBJECTS} objects")
        counts.extend(range(int(ends[0]), int(ends[-1]) + 1))
    return list(dict.fromkeys(counts))


def listed(value: Any) -> Any:
    """YAML reads `star` as a word where `[star]` was meant, and the glyph `7` as a number."""
    items = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    return [str(item) if isinstance(item, int) else item for item in items] if isinstance(items, list) else items


Counts = Annotated[
    tuple[Annotated[int, Field(ge=0, le=MAX_OBJECTS)], ...], BeforeValidator(parse_counts), Field(min_length=1)
]


class Split(Settings):
    """`per_count` scenes of each count. Counts take turns, so the first rows of a split are balanced too."""

    counts: Counts
    per_count: int = Field(400, ge=1, le=MAX_SCENES_PER_COUNT)

    @property
    def rows(self) -> int:
        return len(self.counts) * self.per_count

    def count_at(self, index: int) -> int:
        return self.counts[index % len(self.counts)]


class Task(Settings, ABC):
    """A task's settings, and a pure function from a seed, a split and an index to an example."""

    name: ClassVar[str]
    splits: Mapping[str, Split] = Field(min_length=1)
    """A subclass may narrow the values to its own kind of `Split`."""
    prompt: Prompt | None = None
    direct_prompt: Prompt | None = None
    """How each mode is asked, wherever a run or a command sets no prompt. None: as the trace format asks."""

    @abstractmethod
    def sample(self, seed: int, split: str, index: int) -> Example: ...


def scene_rng(seed: int, split: str, index: int) -> np.random.Generator:
    """A random stream of the scene's own, so that no choice of seeds makes two splits share scenes."""
    split_key = int.from_bytes(hashlib.sha256(split.encode()).digest()[:8])
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(split_key, index)))
