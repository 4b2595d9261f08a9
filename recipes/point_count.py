"""Does pointing generalise? Train on scenes of 6-10 shapes, by pointing and by direct answer, and test on 11-15.

examples:
  pointing run point_count
  accelerate launch recipes/point_count.py --config paper --output_dir runs/paper
"""

import sys

from pointing.console import quiet_libraries
from pointing.errors import exit_on_user_error

quiet_libraries()

from pointing.training.run import open_run
from recipes.arguments import read_arguments
from recipes.scenes import SceneSettings, with_scenes


class Settings(SceneSettings):
    task = "counting"


def main(argv: list[str]) -> None:
    config = read_arguments("point_count", __doc__, Settings, argv)
    config, scenes = with_scenes(config)
    with open_run(config, scenes) as run:
        for mode in config.run.modes:
            run.train(mode)
        run.evaluate()


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
