"""TRL's `GRPOTrainer`, given a run's examples as prompts and Pointing's rewards. The algorithm is all TRL's."""

from dataclasses import replace
from functools import partial
from typing import Any

from trl import GRPOTrainer

from pointing.config.grpo import GrpoRunConfig
from pointing.dataset.rows import to_row
from pointing.errors import UserError, import_extra
from pointing.models.loading import load_family
from pointing.scoring.matching import HitRule
from pointing.scoring.rewards import REWARDS
from pointing.training.data.training_set import TrainingSet
from pointing.training.preparation import PreparedData
from pointing.training.run_trainer import RunTrainer, draws_of
from pointing.training.signals import leave_sigterm_to_parent

_REWARD_COLUMNS = "width", "height", "query", "answer", "objects"
_PROBED_SIZES = (4000, 3000), (20, 20)


class PointingGrpoTrainer(RunTrainer, GRPOTrainer):
    """Samples replies to the schedule's examples, in order, and rewards them.

    Args:
        model: The transformers model.
        args: TRL's `GRPOConfig`.
        prepared: The run's data.
        **kwargs: Arguments of `RunTrainer` and of `GRPOTrainer`.
    """

    def __init__(self, model: Any, args: Any, prepared: PreparedData, **kwargs: Any) -> None:
        config, dataset, examples = prepared.config, prepared.split.dataset, prepared.training_set("point")
        assert isinstance(config, GrpoRunConfig)
        settings = {"trace": examples.style.format, "rule": HitRule.for_dataset(dataset, config.radius)}
        rewards = [partial(REWARDS[name], **settings) for name in config.rewards]
        prompts = draws_of(prepared.order).with_transform(partial(_prompt_rows, examples))
        # TRL loads the reference model by this name. After a resume it would be the resumed checkpoint.
        model.config.name_or_path = model.config.name_or_path if config.use_peft else prepared.initial_model()
        model.generate = partial(_generate_in_eval_mode, model, model.generate)
        super().__init__(examples.chat.family, prompts, model=model, args=args, reward_funcs=rewards, **kwargs)


def _generate_in_eval_mode(model: Any, generate: Any, *args: Any, **kwargs: Any) -> Any:
    """TRL samples in training mode, in which Molmo 2 demands inputs that a decoding step does not have."""
    was_training = model.training
    model.eval()
    try:
        return generate(*args, **kwargs)
    finally:
        model.train(was_training)


def sampling_settings(config: GrpoRunConfig, prepared: PreparedData) -> dict[str, Any]:
    """The settings of `GRPOConfig` that depend on the model and the data."""
    examples, given = prepared.training_set("point"), config.to_values()
    chat, text_format = examples.chat, examples.style.format
    longest = chat.trace_tokens(text_format, 2 * prepared.summary.training_data.max_count) + text_format.free_tokens
    if prepared.crops:
        longest = 2 * max(prepared.summary.lengths["point"].answers) + text_format.free_tokens
    settings: dict[str, Any] = {"max_completion_length": config.max_completion_length or longest}
    if config.use_vllm:
        _check_served_images(prepared)
        import_extra("vllm", "vllm", "--use_vllm")
    elif chat.family.sees_images and chat.family.image_token_id is not None:
        # A sampled image token would have no image feature to stand for.
        suppressed = {"suppress_tokens": [chat.family.image_token_id]}
        settings["generation_kwargs"] = suppressed | (given.get("generation_kwargs") or {})
    if config.beta and not config.use_peft:
        safely = {"use_safetensors": True, "use_kernels": config.use_kernels}
        settings["model_init_kwargs"] = safely | {"dtype": config.dtype or "auto"}
    return settings


def _check_served_images(prepared: PreparedData) -> None:
    """The server prepares images with the model's saved processor, and the trainer must see the same tokens."""
    config, family = prepared.config, prepared.chat.family
    saved = load_family(prepared.initial_model(), revision=config.model_revision)
    if any(saved.image_text(size) != family.image_text(size) for size in _PROBED_SIZES if family.sees_images):
        raise UserError(
            f"a vLLM server would not keep to the pixel budget of {config.max_pixels}; set --max_pixels null, or "
            "continue from a Pointing checkpoint that was trained with that budget"
        )


def _prompt_rows(examples: TrainingSet, draws: dict[str, list[int]]) -> dict[str, list[Any]]:
    """Each drawn example as a prompt, with the columns that the rewards read."""
    leave_sigterm_to_parent()
    keys, rows = list(zip(draws["index"], draws["epoch"], strict=True)), {}
    for key in set(keys):
        conversation = examples.conversations.get(*key)
        item = conversation.augmented
        assert item
        stored = to_row(replace(item.example, image=None))
        rows[key] = {name: stored[name] for name in _REWARD_COLUMNS} | {
            "prompt": [{"role": "user", "content": conversation.question(examples.style.prompt)}],
            "images": [examples.chat.family.for_processor(item.load_image())] if item.load_image else [],
            "resized": conversation.canvas.resized,
        }
    return {name: [rows[key][name] for key in keys] for name in rows[keys[0]]}
