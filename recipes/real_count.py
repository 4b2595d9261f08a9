"""Fine-tune a pretrained model to count in photos, by pointing and by direct answer, and test it on held-out ones.

examples:
  pointing run real_count --config laptop --dataset data/cells
  accelerate launch recipes/real_count.py --dataset data/cells --model_name_or_path MODEL --max_train_count 10
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from pointing.console import quiet_libraries
from pointing.errors import UserError, exit_on_user_error

quiet_libraries()

from data_gen.count_split import split_by_count
from pointing.dataset import Dataset
from pointing.training.run import open_run
from pointing.training.settings import RunSettings, setting
from recipes.arguments import read_arguments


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
        return split_by_count(Dataset(self.dataset), folder, trained, self.max_test_count, more)


def main(argv: list[str]) -> None:
    config = read_arguments("real_count", __doc__, Settings, argv)
    if not config.run.dataset or not config.model.model_name_or_path:
        raise UserError("give --dataset (a folder from `pointing import`) and --model_name_or_path")
    with open_run(config, None if config.run.max_train_count is None else config.run.split) as run:
        for mode in config.run.modes:
            run.train(mode)
        run.evaluate()


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
