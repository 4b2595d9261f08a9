"""Can a model that counts far in text count as far in images? Train on strings, then on boards with fewer stones.

examples:
  pointing run toy_vlm
  pointing run toy_vlm --config tiny-compare --output_dir runs/compare
  pointing run toy_vlm --modes point direct --output_dir runs/toy-point
"""

import sys
from dataclasses import dataclass

from pointing.console import quiet_libraries
from pointing.errors import UserError, exit_on_user_error, look_up

quiet_libraries()

from data_gen.tasks.comparison import second_count
from pointing.dataset.reading import TEXT_SPLIT
from pointing.example import Example
from pointing.replies import Reply
from pointing.training.run import open_run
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
        if self.task == "comparison" and "point" in self.modes:
            raise UserError("a comparison is answered directly: use --modes direct")
        if self.text_steps < 1:
            raise UserError(f"text_steps must be 1 or more, not {self.text_steps}")


def main(argv: list[str]) -> None:
    config = read_arguments("toy_vlm", __doc__, Settings, argv)
    settings = config.run
    if config.model.model_name_or_path:
        raise UserError(
            "the toy VLM is trained from scratch; to test a pretrained model on boards, use `pointing eval`"
        )
    config, scenes, sampler = with_sampled_scenes(config, settings.task)
    with open_run(config, scenes, sampler) as run:
        text = run.text_phase(max_steps=settings.text_steps, learning_rate=settings.text_learning_rate)
        for mode in settings.modes:
            text.train(mode)
            run.train(mode, start=text.config.folder / mode)
        text.tidy()

        def blind(example: Example) -> Reply:
            """Says "equal" whenever the second count is one that equal pairs had in training."""
            return Reply("", "ok", second_count(example) <= run.dataset.card.splits[TEXT_SPLIT].max_count)

        run.evaluate({"image-blind": blind} if settings.task == "comparison" else None)


if __name__ == "__main__":
    with exit_on_user_error():
        main(sys.argv[1:])
