"""Teach a language model to count short lists: the positive control of CountScope.

examples:
  pointing run list_count --output_dir runs/lists
  pointing run list_count --model_name_or_path Qwen/Qwen2.5-0.5B-Instruct --output_dir runs/qwen-lists
"""

import sys

from pointing.console import quiet_libraries
from pointing.errors import UserError, exit_on_user_error

quiet_libraries()

from pointing.training.run import open_run
from recipes.arguments import read_arguments
from recipes.scenes import SceneSettings, with_scenes


class Settings(SceneSettings):
    task = "lists"


def main(argv: list[str]) -> None:
    config = read_arguments("list_count", __doc__, Settings, argv)
    if config.run.modes != ["direct"] or not config.model.model_name_or_path:
        raise UserError("a list has no places to point at: this recipe needs --modes direct and --model_name_or_path")
    config, lists = with_scenes(config)
    with open_run(config, lists) as run:
        run.train("direct")
        run.evaluate()


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
