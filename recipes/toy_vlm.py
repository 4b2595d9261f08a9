"""Can a model that counts far in text count as far in images? Train on strings, then on boards with fewer stones.

examples:
  pointing run toy_vlm
  pointing run toy_vlm --config tiny-compare --output_dir runs/compare
  pointing run toy_vlm --modes point direct --output_dir runs/toy-point
"""

import sys
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from data_gen.tasks.comparison import image_blind
from pointing.cli import run_command
from pointing.config.run import Architecture, RunConfig
from pointing.console import note, warn
from pointing.dataset import Dataset
from pointing.errors import UserError
from recipes.arguments import print_run, read_arguments
from recipes.scenes import SceneConfig, with_sampled_scenes


class Config(SceneConfig):
    task: Literal["boards", "comparison"] = "boards"
    """boards, to count, or comparison, to say whether two counts are equal."""
    text_steps: PositiveInt = 1000
    """The steps of phase 1, on text. --max_steps and the learning rates of parts apply to phase 2."""
    text_learning_rate: PositiveFloat = 1e-3
    """The learning rate of phase 1."""


def main(argv: list[str]) -> None:
    config = read_arguments("toy_vlm", __doc__, Config, argv)
    if config.model_name_or_path:
        raise UserError("the toy VLM is trained from scratch; to test a pretrained model, use `pointing eval`")
    config, scenes, sampler = with_sampled_scenes(config, config.task)
    if config.dry_run:
        note(f"a dry run describes phase 2, which follows {config.text_steps} steps on text")

    # Two phases need the steps that `pointing.train` is made of. Importing them is slow, so `--help` comes first.
    from pointing.training.run import open_run

    with open_run(config, scenes, sampler) as run:
        compares = run.dataset.card.source.get("task") == "comparison"
        _check_settings(config, run.dataset, compares)
        text_phase = run.text_phase(max_steps=config.text_steps, learning_rate=config.text_learning_rate)
        for mode in config.modes:
            text_phase.train(mode)
            run.train(mode, start=text_phase.config.folder / mode)
        text_phase.remove_prepared_data()
        run.evaluate(image_blind(run.dataset) if compares and not config.dry_run else None)
    print_run(config)


def _check_settings(config: RunConfig, dataset: Dataset, compares: bool) -> None:
    scenes, architecture = dataset.card.source.get("scenes", {}), config.architecture or Architecture()
    if "point" in config.modes and compares:
        raise UserError("a comparison is answered directly: use --modes direct")
    if "point" in config.modes and not (scenes.get("gradient") and scenes.get("strings") == "places"):
        warn("pointing from scratch needs position cues; --config tiny-point has the auxiliary signals for that")
    if scenes.get("cell") not in (None, token := architecture.patch_size * architecture.merge_size):
        warn(f"an image token is {token} px and a cell {scenes['cell']} px, so stones will lie across tokens")


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
