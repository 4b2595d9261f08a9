"""Scenes that suit a model, for when the user brings none. They have a split of their own, so none was trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from data_gen.tasks import TASKS, load_task
from data_gen.tasks.scene import SceneTask
from data_gen.tasks.search import Search
from pointing.console import warn
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer
from pointing.models import Family

_SPLIT = "analysis"
USUAL_SIDE, _MOST_CELLS, _FEATURES, _LEAST_OBJECTS = 448, 10, 6, 4
_LOOKS = {"canvas", "size", "spacing", "grid", "background", "gradient"}


def familiar_scenes(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """Like those that the model was trained on, or else the paper's counting scenes."""
    trained = _trained_task(pointer)
    if trained is None and pointer.info:
        warn(f"{pointer.model} was not trained on scenes that Pointing can draw, so give it its own with --dataset")
    task = trained or load_task("counting", "paper")
    settings = task.model_dump(mode="json")
    return _sample(task.name, settings, settings["splits"].get("test_id") or settings["splits"]["train"], rows, seed)


def mixed_scenes(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """Six shapes in six colours, mixed at random."""
    settings, most = _letters_for(pointer)
    # The question comes after the image, so any familiar label will do.
    label = pointer.info.training_data.labels[0] if pointer.info else "objects"
    return _sample("counting", settings | {"diversity": "random", "targets": {label: {}}}, {"counts": most}, rows, seed)


def search_scenes(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """Searches in which a third of the distractors share nothing with the target."""
    settings, most = _letters_for(pointer)
    task = _trained_task(pointer)
    # Every conjunction is a target as often as any other, so no colour or shape favours a group.
    every = [f"{color} {shape}" for color in settings["colors"] for shape in settings["shapes"]]
    search = {"trained": task.trained if isinstance(task, Search) else every, "set_size": most, "unrelated": 1 / 3}
    return _sample("search", settings | search, {"counts": 1}, rows, seed)


def cells_across(family: Family) -> int:
    """How many image tokens span an image of the usual side."""
    boxes = family.token_boxes((USUAL_SIDE, USUAL_SIDE))
    return max(3, round(USUAL_SIDE / np.median(boxes[:, 2] - boxes[:, 0])))


def _trained_task(pointer: Pointer) -> SceneTask | None:
    source = pointer.info.training_data.source if pointer.info else {}
    task = load_task(source["task"], source["scenes"]) if source.get("task") in TASKS else None
    return task if isinstance(task, SceneTask) else None


def _letters_for(pointer: Pointer) -> tuple[dict[str, Any], int]:
    """Scene settings, and a number of objects. A pretrained model gets the paper's letters, each in its own tokens."""
    task = _trained_task(pointer)
    if task and len(task.shapes) > 1 and len(task.colors) > 1 and not task.sprites:
        few = None if isinstance(task, Search) else _FEATURES
        features = {"shapes": task.shapes[:few], "colors": task.colors[:few]}
        most = max(task.set_size if isinstance(task, Search) else task.splits["train"].counts)
        return task.model_dump(mode="json", include=_LOOKS) | features, max(most, _LEAST_OBJECTS)
    cells = cells_across(pointer.chat.family)
    cells //= -(-cells // _MOST_CELLS)
    looks = {"canvas": USUAL_SIDE, "grid": cells, "size": int(0.7 * USUAL_SIDE / cells)}
    return looks | load_task("search").model_dump(include={"shapes", "colors"}), max(6, 3 * cells**2 // 8)


def _sample(name: str, settings: dict[str, Any], split: dict[str, Any], rows: int, seed: int) -> list[Example]:
    task = load_task(name, settings | {"base": None, "splits": {_SPLIT: split}})
    return [task.sample(seed, _SPLIT, index) for index in range(rows)]


def described_scenes(examples: Sequence[Example]) -> list[Example]:
    """Those with an image whose objects each have a shape and a colour."""
    scenes = [row for row in examples if row.image and row.objects and all(it.shape and it.color for it in row.objects)]
    if len(scenes) < 2:
        raise UserError("this analysis needs scenes whose objects have a shape and a color; leave out --dataset")
    return scenes
