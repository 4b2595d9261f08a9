"""Generates scenes for a model when no dataset is given. They use a separate split, so none was seen in training."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from data_gen.tasks import TASKS, load_task
from data_gen.tasks.scene import SceneTask
from data_gen.tasks.search import Search
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer
from pointing.models import Family

_SPLIT = "analysis"
DEFAULT_IMAGE_SIDE = 448
_MAX_GRID_CELLS = 10
_NUM_FEATURES = 6
_MIN_OBJECTS = 4
_APPEARANCE_KEYS = {"canvas", "size", "spacing", "grid", "background", "gradient"}


def in_distribution_scenes(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """Generate scenes like the model's training data or, if that is not possible, the paper's counting scenes."""
    trained = _training_task(pointer)
    if trained is None and pointer.info:
        raise UserError(f"{pointer.model} was not trained on generated scenes; pass its data with --dataset")
    task = trained or load_task("counting", "paper")
    settings = task.model_dump(mode="json")
    return _sample(task.name, settings, settings["splits"].get("test_id") or settings["splits"]["train"], rows, seed)


def mixed_scenes(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """Generate scenes that mix six shapes and six colours at random."""
    settings, num_objects = _feature_scene_settings(pointer)
    # The question comes after the image, so it cannot affect the embeddings and any known label works.
    label = pointer.info.training_data.labels[0] if pointer.info else "objects"
    return _sample(
        "counting", settings | {"diversity": "random", "targets": {label: {}}}, {"counts": num_objects}, rows, seed
    )


def search_scenes(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """Generate search scenes in which a third of the distractors share no feature with the target."""
    settings, num_objects = _feature_scene_settings(pointer)
    task = _training_task(pointer)
    # All conjunctions are targets equally often, so that no colour or shape biases a distractor group.
    conjunctions = [f"{color} {shape}" for color in settings["colors"] for shape in settings["shapes"]]
    search = {
        "trained": task.trained if isinstance(task, Search) else conjunctions,
        "set_size": num_objects,
        "unrelated": 1 / 3,
    }
    return _sample("search", settings | search, {"counts": 1}, rows, seed)


def tokens_per_side(family: Family) -> int:
    """Return the number of image tokens along one side of an image of the default size."""
    boxes = family.token_boxes((DEFAULT_IMAGE_SIDE, DEFAULT_IMAGE_SIDE))
    return max(3, round(DEFAULT_IMAGE_SIDE / np.median(boxes[:, 2] - boxes[:, 0])))


def _training_task(pointer: Pointer) -> SceneTask | None:
    source = pointer.info.training_data.source if pointer.info else {}
    task = load_task(source["task"], source["scenes"]) if source.get("task") in TASKS else None
    return task if isinstance(task, SceneTask) else None


def _feature_scene_settings(pointer: Pointer) -> tuple[dict[str, Any], int]:
    """Return the settings and the number of objects for scenes with several shapes and colours.

    A pretrained model gets the paper's letters, on a grid that gives each letter its own image tokens.
    """
    task = _training_task(pointer)
    if task and len(task.shapes) > 1 and len(task.colors) > 1 and not task.sprites:
        limit = None if isinstance(task, Search) else _NUM_FEATURES
        features = {"shapes": task.shapes[:limit], "colors": task.colors[:limit]}
        num_objects = max(task.set_size if isinstance(task, Search) else task.splits["train"].counts)
        return task.model_dump(mode="json", include=_APPEARANCE_KEYS) | features, max(num_objects, _MIN_OBJECTS)
    cells = tokens_per_side(pointer.chat.family)
    cells //= math.ceil(cells / _MAX_GRID_CELLS)
    appearance = {"canvas": DEFAULT_IMAGE_SIDE, "grid": cells, "size": int(0.7 * DEFAULT_IMAGE_SIDE / cells)}
    return appearance | load_task("search").model_dump(include={"shapes", "colors"}), max(6, 3 * cells**2 // 8)


def _sample(name: str, settings: dict[str, Any], split: dict[str, Any], rows: int, seed: int) -> list[Example]:
    task = load_task(name, settings | {"base": None, "splits": {_SPLIT: split}})
    return [task.sample(seed, _SPLIT, index) for index in range(rows)]


def scenes_with_features(examples: Sequence[Example]) -> list[Example]:
    """Return the examples that have an image, and a shape and a colour for every object."""
    scenes = [
        example
        for example in examples
        if example.image and example.objects and all(obj.shape and obj.color for obj in example.objects)
    ]
    if len(scenes) < 2:
        raise UserError("this analysis needs scenes whose objects have a shape and a color; leave out --dataset")
    return scenes
