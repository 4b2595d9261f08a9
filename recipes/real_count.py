"""Train a model to count in your photos, and test it on held-out ones. With no model named, it is the compact one.

examples:
  pointing run real_count --dataset data/cells --output_dir runs/cells
  accelerate launch recipes/real_count.py --dataset data/cells --model_name_or_path MODEL --max_train_count 10
"""

import sys

import pointing
from pointing.cli import run_command
from pointing.config.run import RunConfig
from recipes.arguments import print_run, read_arguments

Config = RunConfig


def main(argv: list[str]) -> None:
    config = read_arguments("real_count", __doc__, Config, argv)
    pointing.train(config=config)
    print_run(config)


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
