"""Count coloured shapes (binding paper, A.2.2), or only those of one kind among distractors."""

import itertools
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from data_gen.tasks.scene import Color, Kind, SceneTask, Share
from data_gen.tasks.task import Counts, Split, scene_rng
from pointing.config import Settings
from pointing.example import Example

Diversity = Literal["low", "medium", "medium-color", "medium-shape", "high", "random"]
Spread = Literal["same", "different", "any"]

# How shapes, and how colours, are spread within a scene. `medium` picks one of its two kinds for each scene.
_SPREADS: dict[Diversity, list[tuple[Spread, Spread]]] = {
    "low": [("same", "same")],
    "medium-color": [("same", "different")],
    "medium-shape": [("different", "same")],
    "medium": [("same", "different"), ("different", "same")],
    "high": [("different", "different")],
    "random": [("any", "any")],
}


class Target(Settings):
    """What is counted. A feature that is left out may be anything."""

    shape: str | None = Field(None, coerce_numbers_to_str=True)
    color: Color | None = None

    def agreement(self, shape: str, color: str | None) -> tuple[bool, bool]:
        return self.shape in (None, shape), self.color in (None, color)


class CountingSplit(Split):
    """What is left as None is the task's own."""

    diversity: Diversity | None = None
    distractors: Counts | None = None
    dense: Share | None = None


class Counting(SceneTask):
    name = "counting"

    diversity: Diversity = "medium"
    targets: dict[str, Target] = Field({"objects": Target(shape=None)}, min_length=1)
    """By label. Each scene asks about one of them."""
    distractors: Counts = (0,)
    splits: Mapping[str, CountingSplit] = Field(min_length=1)

    def sample(self, seed: int, split: str, index: int) -> Example:
        rng, settings = scene_rng(seed, split, index), self.splits[split]
        count = settings.count_at(index)
        label, target = list(self.targets.items())[rng.integers(len(self.targets))]
        spreads = _SPREADS[settings.diversity or self.diversity]
        shape_spread, color_spread = spreads[rng.integers(len(spreads))]
        shapes = [target.shape] * count if target.shape else _choose(rng, self._shapes_of(target), count, shape_spread)
        colors = [target.color] * count if target.color else _choose(rng, self.colors, count, color_spread)
        kinds = [self._kind(label, shape, color) for shape, color in zip(shapes, colors, strict=True)]
        if distractors := rng.choice(settings.distractors or self.distractors):
            groups = self._distractors_of(target)
            kinds += [groups[at][rng.integers(len(groups[at]))] for at in rng.integers(len(groups), size=distractors)]
            # The first objects to be placed have the most room, which would set targets apart.
            kinds = [kinds[at] for at in rng.permutation(len(kinds))]
        return self.example(f"{split}-{seed}-{index}", self.arrange(rng, kinds, settings.dense), label, count)

    def _kind(self, label: str, shape: str, color: str) -> Kind:
        return Kind(label, shape, None if shape in self.sprites else color)

    def _shapes_of(self, target: Target) -> tuple[str, ...]:
        return tuple(shape for shape in self.shapes if not (target.color and shape in self.sprites))

    def _distractors_of(self, target: Target) -> list[list[Kind]]:
        """Grouped by what they share with the target, so that near misses are as common as plain ones."""
        groups: dict[tuple[bool, bool], list[Kind]] = {}
        for kind in dict.fromkeys(self._kind("", *pair) for pair in itertools.product(self.shapes, self.colors)):
            groups.setdefault(target.agreement(kind.shape, kind.color), []).append(kind)
        return [kinds for agreement, kinds in groups.items() if not all(agreement)]

    @model_validator(mode="after")
    def _check_targets(self) -> Self:
        for label, target in self.targets.items():
            if not label.strip():
                raise ValueError("a target needs a label")
            for what, value, choices in (("shapes", target.shape, self.shapes), ("colors", target.color, self.colors)):
                if value not in (None, *choices):
                    raise ValueError(f"target {label}: {value!r} is not among the {what} ({', '.join(choices)})")
            if target.color and (target.shape in self.sprites or not self._shapes_of(target)):
                raise ValueError(f"target {label}: a sprite keeps its own colors, so it cannot be {target.color}")
        return self

    @model_validator(mode="after")
    def _check_scenes_are_possible(self) -> Self:
        for (name, split), (label, target) in itertools.product(self.splits.items(), self.targets.items()):
            most, distractors = max(split.counts), max(split.distractors or self.distractors)
            self.check_room(name, most + distractors)
            if distractors and not self._distractors_of(target):
                raise ValueError(f"there can be no distractors, as every object is one of the {label}: set `targets`")
            diversity, shapes = split.diversity or self.diversity, self._shapes_of(target)
            painted = set([target.shape] if target.shape else shapes) - set(self.sprites)
            free = {"shapes": not target.shape and shapes, "colors": painted and not target.color and self.colors}
            for spreads in _SPREADS[diversity]:
                for spread, (what, choices) in zip(spreads, free.items(), strict=True):
                    if spread == "different" and choices and most > len(choices):
                        raise ValueError(
                            f"split {name} asks for {most} objects, but at {diversity} diversity their {what} all "
                            f"differ, and there are only {len(choices)}; `diversity: random` lets them repeat"
                        )
        return self


def _choose(rng: np.random.Generator, choices: tuple[str, ...], count: int, spread: Spread) -> list[str]:
    if spread == "any":
        return [choices[at] for at in rng.integers(len(choices), size=count)]
    order = rng.permutation(len(choices)).tolist()
    # Sprites take no colour, so there may be more of them than there are colours.
    return [choices[order[at % len(order) if spread == "different" else 0]] for at in range(count)]
