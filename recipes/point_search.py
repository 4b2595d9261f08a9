"""Does pointing bind colour to shape? Train on one target of six kinds, and test on more targets and on new kinds.

examples:
  pointing run point_search
  accelerate launch recipes/point_search.py --config paper --output_dir runs/search
"""

import sys
from typing import ClassVar

import pointing
from pointing.cli import run_command
from recipes.arguments import print_run, read_arguments
from recipes.scenes import SceneConfig, with_scenes


class Config(SceneConfig):
    task: ClassVar[str] = "search"


def main(argv: list[str]) -> None:
    config = read_arguments("point_search", __doc__, Config, argv)
    config, scenes = with_scenes(config, config.task)
    pointing.train(scenes, config=config)
    print_run(config)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
