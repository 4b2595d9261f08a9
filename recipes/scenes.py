"""The synthetic data of a recipe, generated inside its run folder unless `--dataset` names some."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from data_gen import generate_dataset, load_task
from data_gen.tasks.task import Task
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.training.run_config import RunConfig
from pointing.training.settings import RunSettings, setting


@dataclass
class SceneSettings(RunSettings):
    scenes: dict | str | None = setting(None, "The scenes to generate: a preset, a YAML file or '{...}'.")


def with_scenes(config: RunConfig, task_name: str) -> tuple[RunConfig, Callable[[Path], Dataset] | None]:
    """The config with its `scenes` spelt out, and a function that generates them in a folder."""
    if config.run.dataset:
        return replace(config, values=config.values | {"scenes": None}), None
    task = load_task(task_name, config.run.scenes or "paper")
    for split in ("train", *config.run.eval_splits):
        if split not in task.splits:
            raise UserError(f"the scenes have no split {split!r}, only {', '.join(task.splits)}")
    config = replace(config, values=config.values | {"scenes": {"base": None} | task.model_dump(mode="json")})
    return config, lambda folder: generate_dataset(_only_what_is_used(task, config), folder, config["seed"])


def _only_what_is_used(task: Task, config: RunConfig) -> Task:
    """A short run need not wait for training scenes that it will never reach."""
    train = task.splits["train"]
    schedule = config.schedule(train.rows)
    if config["max_steps"] <= 0 or schedule.steps * schedule.images_per_step >= train.rows:
        return task
    per_count = math.ceil(train.per_count * schedule.steps * schedule.images_per_step / train.rows)
    return task.model_copy(
        update={"splits": {**task.splits, "train": train.model_copy(update={"per_count": per_count})}}
    )
