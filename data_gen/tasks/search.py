"""Is there a blue H? Search among letters that each share one feature with the target (binding paper, A.2.1)."""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from data_gen.drawing import LETTERS
from data_gen.tasks.scene import Colors, Kind, SceneTask, Shapes
from data_gen.tasks.task import Counts, Prompt, Split, scene_rng
from pointing.example import Example

DIRECT_PROMPT = "Does this image hold a {label}? Reply with only [True] or [False]."

# Of the paper's 50 distractors, the number that share the target's colour has this mean and standard deviation.
_MEAN_SHARE, _SHARE_DEVIATION = 25 / 50, 12 / 50


class SearchSplit(Split):
    """`counts` are numbers of targets. Every scene with a target is followed by one with none, so chance is 50%."""

    conjunctions: Literal["trained", "unseen"] = "trained"
    set_size: Counts | None = None
    """None: the task's own."""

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
    """Objects in a scene, targets included. With several, each scene draws one."""
    trained: Shapes = Field(min_length=1)
    """Targets as `COLOR SHAPE`."""
    unseen: Shapes = ()
    unrelated: float = Field(0, ge=0, le=1)
    """The share of distractors that have neither of the target's features."""
    splits: Mapping[str, SearchSplit] = Field(min_length=1)
    prompt: Prompt | None = (
        "Does this image hold a {label}? Point to each object in turn. "
        "As soon as one is a {label}, end your reply with [True]. If none is, end it with [False]."
    )
    direct_prompt: Prompt | None = DIRECT_PROMPT

    def sample(self, seed: int, split: str, index: int) -> Example:
        rng, settings = scene_rng(seed, split, index), self.splits[split]
        query = _one_of(rng, getattr(self, settings.conjunctions))
        color, shape = query.split(" ", 1)
        other_color, other_shape = _one_of(rng, self.colors, color), _one_of(rng, self.shapes, shape)
        targets = settings.count_at(index)
        distractors = int(rng.choice(settings.set_size or self.set_size)) - targets
        unrelated = round(self.unrelated * distractors)
        same_color = round(_same_color_share(rng) * (distractors - unrelated))
        numbers = {
            (shape, color): targets,
            (other_shape, color): same_color,
            (shape, other_color): distractors - unrelated - same_color,
            (other_shape, other_color): unrelated,
        }
        kinds = [Kind(f"{pair[1]} {pair[0]}", *pair) for pair, number in numbers.items() for _ in range(number)]
        scene = self.arrange(rng, [kinds[at] for at in rng.permutation(len(kinds))])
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
        if both := [target for target in self.unseen if target in self.trained]:
            raise ValueError(f"{both[0]} is both trained and unseen")
        return self

    @model_validator(mode="after")
    def _check_scenes_are_possible(self) -> Self:
        for name, split in self.splits.items():
            sizes = split.set_size or self.set_size
            self.check_room(name, max(sizes))
            if 0 in split.counts:
                raise ValueError(f"split {name}: leave 0 out of the counts, as half of all scenes have no target")
            if max(split.counts) > min(sizes):
                raise ValueError(f"split {name} asks for {max(split.counts)} targets among {min(sizes)} objects")
            if split.conjunctions == "unseen" and (name == "train" or not self.unseen):
                raise ValueError(f"split {name} cannot have unseen targets: it is `train`, or `unseen` lists none")
        return self


def _one_of(rng: np.random.Generator, choices: tuple[str, ...], but: str | None = None) -> str:
    others = [choice for choice in choices if choice != but]
    return others[rng.integers(len(others))]


def _same_color_share(rng: np.random.Generator) -> float:
    """A normal draw, truncated to what a share can be."""
    while not 0 <= (share := rng.normal(_MEAN_SHARE, _SHARE_DEVIATION)) <= 1:
        pass
    return share
