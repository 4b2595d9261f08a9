"""Train a model to count in your photos, and test it on held-out ones. With no model named, it is the compact one.

examples:
  pointing run real_count --dataset data/cells --output_dir runs/cells
  accelerate launch recipes/real_count.py --dataset data/cells --model_name_or_path MODEL --max_train_count 10
"""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pointing.console import note, quiet_libraries
from pointing.errors import UserError, exit_on_user_error

quiet_libraries()

from pointing.dataset import Dataset
from pointing.dataset.reading import VALIDATION_SPLIT
from pointing.dataset.splitting import split_by_count, with_validation_split
from pointing.training.run import MakeData, open_run
from pointing.training.run_config import RunConfig
from pointing.training.settings import RunSettings, setting
from recipes.arguments import read_arguments

_TOKENS_PER_POINT = 16
"""About what a numbered point takes where each digit is a token."""


@dataclass
class Settings(RunSettings):
    max_train_count: int | None = setting(None, "Split by count: train on at most this many objects, and test above.")
    min_train_count: int = setting(0, "When splitting by count, the fewest objects to train on.")
    max_test_count: int | None = setting(None, "When splitting by count, the most objects to test on.")
    ood_dataset: str | None = setting(None, "When splitting by count, a second dataset to take higher counts from.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_train_count is None:
            if self.min_train_count or self.max_test_count is not None or self.ood_dataset:
                raise UserError("min_train_count, max_test_count and ood_dataset need --max_train_count")
        elif not 0 <= self.min_train_count <= self.max_train_count < (self.max_test_count or sys.maxsize):
            raise UserError("the counts must be in order: 0 <= min_train_count <= max_train_count < max_test_count")

    def split(self, folder: Path) -> Dataset:
        assert self.dataset and self.max_train_count is not None
        trained = range(self.min_train_count, self.max_train_count + 1)
        more = Dataset(self.ood_dataset) if self.ood_dataset else None
        return split_by_count(Dataset(self.dataset), folder, trained, self.max_test_count, more, self.uses_crops)


def main(argv: list[str]) -> None:
    config = read_arguments("real_count", __doc__, Settings, argv)
    if not config.run.dataset:
        raise UserError("give --dataset, a folder from `pointing import`")
    dataset = Dataset(config.run.dataset)
    config = _with_crops_if_crowded(config, dataset)
    make_data: MakeData | None = None
    if config.run.max_train_count is not None:
        make_data = config.run.split
    elif config.run.uses_crops and VALIDATION_SPLIT not in dataset.splits:
        make_data = partial(with_validation_split, dataset)
    with open_run(config, make_data) as run:
        for mode in config.run.modes:
            run.train(mode)
        run.evaluate()


def _with_crops_if_crowded(config: RunConfig, dataset: Dataset) -> RunConfig:
    """Turn crops on, unless they were turned off, if a photo's trace would be too long to train on whole."""
    run = config.run
    dataset.rows("train")
    most = dataset.card.splits["train"].max_count if run.max_train_count is None else run.max_train_count
    fits = "point" not in run.modes or _TOKENS_PER_POINT * most <= (config["max_length"] or math.inf)
    if fits or run.uses_crops or run.crops is False:
        return config
    note(f"a photo has {most} points, too many for one trace, so the model trains on crops and predicts in tiles")
    return replace(config, values=config.values | {"crops": True})


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
