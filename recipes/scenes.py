"""The synthetic data of a recipe, generated inside its run folder unless `--dataset` names some."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from data_gen import generate_dataset, load_task
from data_gen.tasks.task import Split, Task
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT, TRAINING_SPLITS
from pointing.errors import UserError
from pointing.example import Example
from pointing.training.run import MakeData
from pointing.training.run_config import RunConfig
from pointing.training.settings import RunSettings, setting

_STORED_ROWS = 1000


@dataclass
class SceneSettings(RunSettings):
    """A recipe's own subclass names the `task`."""

    scenes: dict | str | None = setting(None, "The scenes to generate: a preset, a YAML file or '{...}'.")


def with_scenes(config: RunConfig) -> tuple[RunConfig, MakeData | None]:
    """The config with its `scenes` spelt out, and a function that generates them in a folder."""
    if config.run.dataset:
        return replace(config, values=config.values | {"scenes": None}), None
    config, task = _spelt_out(config, ["train"])
    return config, lambda folder: generate_dataset(_only_what_is_used(task, config), folder, config["seed"])


@dataclass(frozen=True)
class TaskSampler:
    task: Task
    seed: int

    def rows(self, split: str) -> int:
        return self.task.splits[split].rows

    def count_at(self, split: str, index: int) -> int:
        return self.task.splits[split].count_at(index)

    def sample(self, split: str, index: int) -> Example:
        return self.task.sample(self.seed, split, index)


def with_sampled_scenes(config: RunConfig) -> tuple[RunConfig, MakeData | None, TaskSampler | None]:
    """As `with_scenes`, for a task with text, whose training rows are drawn as they are needed, but for the first."""
    if config.run.dataset:
        _check_modalities([next(Dataset(config.run.dataset).examples(split)) for split in TRAINING_SPLITS])
        return *with_scenes(config), None
    config, task = _spelt_out(config, TRAINING_SPLITS)
    _check_modalities([task.sample(0, split, 0) for split in TRAINING_SPLITS])
    first = {name: _shortened(task.splits[name], _STORED_ROWS) for name in TRAINING_SPLITS}
    stored = task.model_copy(update={"splits": {**task.splits, **first}})
    return config, lambda folder: generate_dataset(stored, folder, config["seed"]), TaskSampler(task, config["seed"])


def _check_modalities(first_rows: list[Example]) -> None:
    if [row.image is None for row in first_rows] != [False, True]:
        raise UserError(f"the split train must have images, and {TEXT_SPLIT} only text (`text: true`)")


def _spelt_out(config: RunConfig, needed: Sequence[str]) -> tuple[RunConfig, Task]:
    task = load_task(config.run.task, config.run.scenes or "paper")
    for split in (*needed, *config.run.eval_splits):
        if split not in task.splits:
            raise UserError(f"the scenes have no split {split!r}, only {', '.join(task.splits)}")
    return replace(config, values=config.values | {"scenes": {"base": None} | task.model_dump(mode="json")}), task


def _shortened(split: Split, rows: int) -> Split:
    """With about that many rows, if it has more."""
    return split.model_copy(update={"per_count": min(split.per_count, math.ceil(split.per_count * rows / split.rows))})


def _only_what_is_used(task: Task, config: RunConfig) -> Task:
    """A short run need not wait for training scenes that it will never reach."""
    train = task.splits["train"]
    schedule = config.schedule(train.rows)
    if config["max_steps"] <= 0:
        return task
    train = _shortened(train, schedule.steps * schedule.images_per_step)
    return task.model_copy(update={"splits": {**task.splits, "train": train}})
