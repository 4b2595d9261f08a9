"""Can a model that counts far in text count as far in images? Train on strings, then on boards with fewer stones.

examples:
  pointing run toy_vlm
  pointing run toy_vlm --config tiny-compare --output_dir runs/compare
  pointing run toy_vlm --modes point direct --output_dir runs/toy-point
"""

import sys
from dataclasses import dataclass

from pointing.console import note, quiet_libraries, warn
from pointing.errors import UserError, exit_on_user_error, look_up

quiet_libraries()

from data_gen.tasks.comparison import image_blind
from pointing.training.run import Run, open_run
from pointing.training.settings import setting
from recipes.arguments import read_arguments
from recipes.scenes import SceneSettings, with_sampled_scenes


@dataclass
class Settings(SceneSettings):
    task: str = setting("boards", "boards, to count, or comparison, to say whether two counts are equal.")
    text_steps: int = setting(1000, "Steps of phase 1, on text. max_steps and the rates of parts are phase 2's.")
    text_learning_rate: float = setting(1e-3, "The learning rate of phase 1.")

    def __post_init__(self) -> None:
        super().__post_init__()
        look_up("task", self.task, dict.fromkeys(("boards", "comparison")))
        if self.text_steps < 1:
            raise UserError(f"text_steps must be 1 or more, not {self.text_steps}")


def main(argv: list[str]) -> None:
    config = read_arguments("toy_vlm", __doc__, Settings, argv)
    settings = config.run
    if config.model.model_name_or_path:
        raise UserError("the toy VLM is trained from scratch; to test a pretrained model, use `pointing eval`")
    config, scenes, sampler = with_sampled_scenes(config)
    if settings.dry_run:
        note(f"a dry run describes phase 2, which follows {settings.text_steps} steps on text")
    with open_run(config, scenes, sampler) as run:
        _check_fit(run)
        text = run.text_phase(max_steps=settings.text_steps, learning_rate=settings.text_learning_rate)
        for mode in settings.modes:
            text.train(mode)
            run.train(mode, start=text.config.folder / mode)
        text.tidy()
        run.evaluate(image_blind(run.dataset) if _compares(run) else None)


def _compares(run: Run) -> bool:
    return run.dataset.card.source.get("task") == "comparison"


def _check_fit(run: Run) -> None:
    scenes, size, points = (
        run.dataset.card.source.get("scenes", {}),
        run.config.architecture,
        "point" in run.config.run.modes,
    )
    if points and _compares(run):
        raise UserError("a comparison is answered directly: use --modes direct")
    if points and not (scenes.get("gradient") and scenes.get("strings") == "places"):
        warn("pointing from scratch needs to know where things are; --config tiny-point has the aids for that")
    if scenes.get("cell") not in (None, token := size.patch_size * size.merge_size):
        warn(f"an image token is {token} px and a cell {scenes['cell']} px, so stones will lie across tokens")


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
