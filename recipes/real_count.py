"""Fine-tune a pretrained model to count in photos, by pointing and by direct answer, and test it on held-out ones.

example:
  accelerate launch recipes/real_count.py --dataset data/cells --model_name_or_path HuggingFaceTB/SmolVLM-256M-Instruct
"""

import sys

from pointing.console import quiet_libraries
from pointing.errors import UserError, exit_on_user_error

quiet_libraries()

from pointing.training.run import open_run
from pointing.training.settings import RunSettings
from recipes.arguments import read_arguments


def main(argv: list[str]) -> None:
    config = read_arguments("real_count", __doc__, RunSettings, argv)
    if not config.run.dataset or not config.model.model_name_or_path:
        raise UserError("give --dataset (a folder from `pointing import`) and --model_name_or_path")
    with open_run(config) as run:
        for mode in config.run.modes:
            run.train(mode)
        run.evaluate()


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
