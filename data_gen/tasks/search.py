"""Conjunctive visual search, such as "Is there a blue H?" (binding paper, A.2.1).

The distractors are letters that each share one feature with the target.
"""

from collections.abc import Mapping
from itertools import product
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from data_gen.drawing import LETTERS
from data_gen.tasks.scene import Colors, Kind, SceneTask, Shapes
from data_gen.tasks.task import Counts, Prompt, Split, scene_rng
from pointing.example import Example

DIRECT_PROMPT = "Does this image hold a {label}? Reply with only [True] or [False]."

# Mean and standard deviation of the fraction of distractors that have the target's colour. The paper uses 50
# distractors.
_SAME_COLOR_MEAN, _SAME_COLOR_STD = 25 / 50, 12 / 50


class SearchSplit(Split):
    """`counts` are numbers of targets. Target-present and target-absent scenes alternate, so chance is 50%."""

    conjunctions: Literal["trained", "unseen"] = "trained"
    set_size: Counts | None = None
    """If None, the task's setting is used."""
    random_distractors: float = Field(0, ge=0, le=1)
    """Fraction of scenes in which each distractor is any conjunction but the target."""

    @property
    def rows(self) -> int:
        return 2 * super().rows

    def count_at(self, index: int) -> int:
        return 0 if index % 2 else super().count_at(index // 2)


class Search(SceneTask):
    name = "search"

    shapes: Shapes = LETTERS
    colors: Colors = ("red", "green", "blue", "purple", "gray", "black")
    set_size: Counts = (50,)
    """Number of objects in a scene, including targets. If there are several values, each scene samples one."""
    trained: Shapes = Field(min_length=1)
    """The targets used in training, each written as `COLOR SHAPE`."""
    unseen: Shapes = ()
    unrelated: float = Field(0, ge=0, le=1)
    """Fraction of distractors that share neither feature with the target."""
    splits: Mapping[str, SearchSplit] = Field(min_length=1)
    prompt: Prompt | None = (
        "Does this image hold a {label}? Point to each object in turn. "
        "As soon as one is a {label}, end your reply with [True]. If none is, end it with [False]."
    )
    direct_prompt: Prompt | None = DIRECT_PROMPT

    def sample(self, seed: int, split: str, index: int) -> Example:
        rng, settings = scene_rng(seed, split, index), self.splits[split]
        query = _sample_one(rng, getattr(self, settings.conjunctions))
        color, shape = query.split(" ", 1)
        other_color, other_shape = _sample_one(rng, self.colors, color), _sample_one(rng, self.shapes, shape)
        targets = settings.count_at(index)
        distractors = int(rng.choice(settings.set_size or self.set_size)) - targets
        unrelated = round(self.unrelated * distractors)
        same_color = round(_sample_same_color_fraction(rng) * (distractors - unrelated))
        counts = {
            (shape, color): targets,
            (other_shape, color): same_color,
            (shape, other_color): distractors - unrelated - same_color,
            (other_shape, other_color): unrelated,
        }
        pairs = [pair for pair, number in counts.items() for _ in range(number)]
        if settings.random_distractors and rng.random() < settings.random_distractors:
            others = [pair for pair in product(self.shapes, self.colors) if pair != (shape, color)]
            pairs[targets:] = [others[position] for position in rng.integers(len(others), size=distractors)]
        kinds = [Kind(f"{pair[1]} {pair[0]}", *pair) for pair in pairs]
        scene = self.arrange(rng, [kinds[position] for position in rng.permutation(len(kinds))])
        return self.example(f"{split}-{seed}-{index}", scene, query, targets > 0)

    @model_validator(mode="after")
    def _check_conjunctions(self) -> Self:
        if self.sprites or len(self.shapes) < 2 or len(self.colors) < 2:
            raise ValueError("a search needs two or more colors and shapes, and a sprite takes no color")
        for target in (*self.trained, *self.unseen):
            color, _, shape = target.partition(" ")
            if color not in self.colors or shape not in self.shapes:
                raise ValueError(
                    f"{target!r} is not one of the colors ({', '.join(self.colors)}), a space, "
                    f"and one of the shapes ({', '.join(self.shapes)})"
                )
        if overlap := [target for target in self.unseen if target in self.trained]:
            raise ValueError(f"{overlap[0]} is both trained and unseen")
        return self

    @model_validator(mode="after")
    def _check_scenes_are_possible(self) -> Self:
        for name, split in self.splits.items():
            sizes = split.set_size or self.set_size
            self.check_capacity(name, max(sizes))
            if 0 in split.counts:
                raise ValueError(f"split {name}: leave 0 out of the counts, as half of all scenes have no target")
            if max(split.counts) > min(sizes):
                raise ValueError(f"split {name} asks for {max(split.counts)} targets among {min(sizes)} objects")
            if split.conjunctions == "unseen" and (name == "train" or not self.unseen):
                raise ValueError(f"split {name} cannot have unseen targets: it is `train`, or `unseen` lists none")
        return self


def _sample_one(rng: np.random.Generator, choices: tuple[str, ...], exclude: str | None = None) -> str:
    others = [choice for choice in choices if choice != exclude]
    return others[rng.integers(len(others))]


def _sample_same_color_fraction(rng: np.random.Generator) -> float:
    """Sample from a normal distribution truncated to [0, 1]."""
    while True:
        fraction = rng.normal(_SAME_COLOR_MEAN, _SAME_COLOR_STD)
        if 0 <= fraction <= 1:
            return fraction
