"""Training one mode: from its initial model or its last complete checkpoint, to a finished checkpoint folder."""

import importlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from pointing import distributed
from pointing.atomic import remove, write_json
from pointing.config.grpo import GrpoRunConfig
from pointing.config.run import RunConfig
from pointing.console import note
from pointing.devices import explain_out_of_memory
from pointing.errors import UserError
from pointing.models.loading import adapter_folder, base_of, load_weights, merge_adapter, without_progress_bars
from pointing.models.private_api import drop_weight_conversions
from pointing.reports.model_card import write_model_card
from pointing.runs.checkpoint import LOG_NAME, CheckpointInfo, read_info
from pointing.training import zero
from pointing.training.arguments import build_trl_config, in_steps, precision, training_device
from pointing.training.checkpoints import (
    TRAINING_ARGUMENTS,
    CheckpointCallback,
    discard_damaged_checkpoints,
    remove_resume_state,
    rotate_checkpoints,
)
from pointing.training.compiling import compile_layers, should_compile
from pointing.training.data.collators import Collator, PackedCollator, StockCollator
from pointing.training.data.conversations import PromptStyle
from pointing.training.data.schedule import Schedule
from pointing.training.data.training_set import BLANK_KEY, TrainingSet
from pointing.training.grpo import PointingGrpoTrainer, sampling_settings
from pointing.training.integrity import MANIFEST_NAME
from pointing.training.memory import should_checkpoint_activations
from pointing.training.preparation import PreparedData
from pointing.training.run_trainer import ProgressBar, RunTrainer
from pointing.training.signals import SIGTERM_EXIT_CODE, catch_sigterm
from pointing.training.trainer import PointingTrainer
from pointing.training.validation import Validator, validation_interval
from pointing.training.weights import continued_lora_config, freeze_parts, frozen_parts, lora_config

_MEMORY_ADVICE = (
    "lower --per_device_train_batch_size or --max_pixels, or set --activation_checkpointing true, "
    "--use_peft --dtype bfloat16, or --deepspeed zero3 on more GPUs"
)


@without_progress_bars()
def fit(prepared: PreparedData, mode: str, start: Path | None = None) -> None:
    """Train one mode, and write its checkpoint. `start` is a checkpoint of an earlier phase to take weights from."""
    config, info = prepared.config, _checkpoint_info(prepared, mode)
    folder, limit = config.folder / "checkpoints" / mode, config.save_total_limit
    distributed.on_rank_zero(lambda: discard_damaged_checkpoints(folder))
    resume = distributed.on_rank_zero(lambda: rotate_checkpoints(folder, limit, config.keep_checkpoints))
    if resume:
        note(f"resuming {mode} from {resume}")
    validator = None
    if config.validates:
        validator = Validator(config, prepared.split.dataset, prepared.schedule, mode, info, folder)
    with explain_out_of_memory(training_device(config), _MEMORY_ADVICE):
        trainer = build_trainer(prepared, mode, folder, resume, start, validator)
    with catch_sigterm() as sigterm, explain_out_of_memory(trainer.args.device, _MEMORY_ADVICE):
        callback = CheckpointCallback(trainer, info, limit, config.keep_checkpoints, sigterm)
        trainer.add_callback(callback)
        trainer.add_callback(ProgressBar(f"train {mode}"))
        trainer.train(resume_from_checkpoint=str(resume) if resume else None)
        if not callback.interrupted:
            _save_finished(trainer, info, validator, config.folder / mode, config.use_peft and prepared.is_adapted)
            distributed.on_rank_zero(lambda: remove_resume_state(folder, config.keep_checkpoints))
        [interrupted] = distributed.on_any_rank(sigterm.is_set())
    if interrupted:
        note(f"stopped by SIGTERM and saved at step {trainer.state.global_step}; the same command resumes")
        raise SystemExit(SIGTERM_EXIT_CODE)
    prepared.close()
    zero.release(trainer)
    if "wandb" in trainer.args.report_to:
        # The trainer leaves its run open, and the next mode would log into it.
        importlib.import_module("wandb").finish()


def build_trainer(
    prepared: PreparedData,
    mode: str,
    folder: Path,
    resume: Path | None = None,
    start: Path | None = None,
    validator: Validator | None = None,
) -> RunTrainer:
    """A trainer that saves its resumable checkpoints in `folder`, ready to start or to continue from `resume`."""
    config, family, order = prepared.config, prepared.chat.family, prepared.order
    compiles = should_compile(config, prepared.schedule.steps)
    args = build_trl_config(
        config,
        output_dir=str(folder),
        torch_compile=compiles and not prepared.packs,
        activation_checkpointing=should_checkpoint_activations(config, family, prepared.longest(mode)),
        run_name=f"{config.run_name or config.folder.name}-{mode}",
        **_step_settings(config, prepared.schedule, validates=validator is not None),
        **(sampling_settings(config, prepared) if isinstance(config, GrpoRunConfig) else {}),
    )
    zero.start(args)
    # The trainer's own resume skips, with only a warning, every weight that transformers renamed as it saved.
    # For Qwen2-VL that is nearly all of them. Adapters and DeepSpeed's state are restored properly.
    loads_resumed_weights = resume and not config.use_peft and args.deepspeed_plugin is None
    weights = resume if resume and loads_resumed_weights else start or prepared.initial_model(mode)
    adapter = adapter_folder(weights, config.model_revision) if config.use_peft else None
    weights, revision = base_of(weights, config.model_revision) if adapter else (weights, config.model_revision)
    model = load_weights(
        weights,
        config.dtype or "auto",
        revision,
        config.attn_implementation,
        use_kernels=config.use_kernels,
        always_merge=True,
    )
    model.generation_config = prepared.chat.greedy_config(model)
    if zero.stage(args) == 3:
        drop_weight_conversions(model)
    freeze_parts(model, family, frozen_parts(config, family))
    if compiles and prepared.packs:
        compile_layers(model, family)
    peft_config = continued_lora_config(adapter, config) if adapter else lora_config(model, config)
    shared: dict[str, Any] = {"learning_rates": config.part_learning_rates, "muon": config.muon, "validator": validator}
    trainer: RunTrainer
    if isinstance(config, GrpoRunConfig):
        if adapter and config.beta:
            raise UserError("--beta would hold the model near the adapter's base model; run `pointing merge` first")
        trainer = PointingGrpoTrainer(model, args, prepared, peft_config=peft_config, **shared)
    else:
        # The tower's features cannot be cached before an adapter that may change them is loaded.
        collator = _build_collator(prepared, prepared.training_set(mode), model, args, order, may_cache=not adapter)
        aids = config.attention_loss, config.shallow_layers, _shallow_steps(config, len(order))
        trainer = PointingTrainer(model, args, collator, order, *aids, peft_config=peft_config, **shared)
    if adapter:
        trainer.model.load_adapter(str(adapter), trainer.model.active_adapter, is_trainable=True, torch_device="cpu")
        freeze_parts(trainer.model, family, config.freeze)
    return trainer


def _step_settings(config: RunConfig, schedule: Schedule, validates: bool) -> dict[str, Any]:
    """Intervals in steps. The trainer sees the whole schedule as a single epoch, so it cannot count epochs itself."""
    settings: dict[str, Any] = {"max_steps": schedule.steps, "eval_strategy": "no", "eval_on_start": False}
    if validates:
        # Evaluating on start makes up for a validation that SIGTERM cut off. The validator skips it if none is due.
        interval = validation_interval(config, schedule)
        settings |= {"eval_strategy": "steps", "eval_steps": interval, "eval_on_start": True}
    for action in ("save", "logging"):
        if config.to_values().get(f"{action}_strategy") == "epoch":
            settings |= {f"{action}_strategy": "steps", f"{action}_steps": schedule.steps_per_epoch}
    scheduled = _shallow_steps(config, schedule.steps) or schedule.steps
    if decay := (scheduler := config.lr_scheduler_kwargs or {}).get("num_decay_steps"):
        settings["lr_scheduler_kwargs"] = scheduler | {"num_decay_steps": in_steps(decay, scheduled)}
    return settings


def _shallow_steps(config: RunConfig, steps: int) -> int:
    return max(0, steps - in_steps(config.full_depth_steps, steps)) if config.shallow_layers else 0


def _build_collator(
    prepared: PreparedData, examples: TrainingSet, model: Any, args: Any, order: np.ndarray, may_cache: bool
) -> Collator:
    config, family = prepared.config, prepared.chat.family
    always_an_image = family.sees_images and (args.deepspeed_plugin is not None or args.world_size > 1)
    if not prepared.packs:
        return StockCollator(examples, always_an_image)
    # Under ZeRO-3 no rank holds the tower, so it cannot run apart from the training step.
    tower_is_fixed = "vision" in frozen_parts(config, family) and family.caches_tower and zero.stage(args) < 3
    if not (may_cache and tower_is_fixed) or examples.conversations.augmentation.is_active:
        return PackedCollator(examples, always_an_image)
    indices = order[order < len(examples.image_keys)]
    indices = indices[examples.image_keys[indices] != BLANK_KEY]
    index_of = dict(zip(examples.image_keys[indices].tolist(), indices.tolist(), strict=True))
    if len(indices) * len(config.modes) <= len(index_of):
        return PackedCollator(examples, always_an_image)

    def load_image(key: int) -> Image.Image:
        example = examples.blank() if key == BLANK_KEY else examples.conversations.source[index_of[key]]
        assert example.load_image
        return example.load_image()

    # The blank is cached too: under ZeRO, gradients must arrive in the same order on every rank.
    cache, keys = prepared.features, sorted(index_of) + ([BLANK_KEY] if always_an_image else [])
    with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16):
        filled = cache.fill(model.to(args.device), family, keys, load_image)
    return PackedCollator(examples, always_an_image, cache if filled else None)


def _save_finished(
    trainer: RunTrainer, info: CheckpointInfo, validator: Validator | None, target: Path, merges: bool
) -> None:
    """Write the best weights if some were selected, and else the last ones.

    An adapter is merged if `merges`, which is for one whose base model exists only while the run lasts.
    """
    draft = Path(trainer.args.output_dir, "finished")
    distributed.on_rank_zero(lambda: remove(draft))
    best = distributed.on_rank_zero(validator.best_checkpoint) if validator else None
    if best is None:
        trainer.save_model(str(draft))

    def publish() -> None:
        if best is None:
            info.save(draft)
        else:
            folder, result = best
            shutil.copytree(folder, draft, ignore=shutil.ignore_patterns(MANIFEST_NAME))
            note(f"keeping the weights of step {result.step}, whose validation {result.metric} is {result.value:.3f}")
        write_json(draft / LOG_NAME, trainer.state.log_history)
        write_model_card(draft)
        remove(draft / TRAINING_ARGUMENTS)
        if merges:
            merge_adapter(draft, target)
            remove(draft)
        else:
            draft.replace(target)

    distributed.on_rank_zero(publish)


def _checkpoint_info(prepared: PreparedData, mode: str) -> CheckpointInfo:
    config, summary = prepared.config, prepared.summary
    style = PromptStyle.from_config(config, mode)
    # A search points at more objects than it has targets, and a crop at fewer than its photo has.
    budget = 2 * max(summary.lengths[mode].answers)
    if prepared.crops:
        budget += style.format.free_tokens
    else:
        budget = max(budget, prepared.chat.token_budget(style.format, summary.training_data.max_count))
    if config.window:
        longest = prepared.chat.trace_tokens(style.format, prepared.conversations.count_to)
        budget = max(budget, longest + style.format.free_tokens)
    if isinstance(config, GrpoRunConfig) and (start := read_info(prepared.initial_model(mode))):
        budget = max(budget, start.max_new_tokens)
    return CheckpointInfo(
        trace=Path(config.trace_for(mode)).name,
        frame=style.format.frame,
        prompt=style.prompt,
        max_pixels=config.max_pixels,
        dtype=precision(config),
        batch_size=config.per_device_eval_batch_size,
        max_new_tokens=config.max_new_tokens or budget,
        seed=config.seed,
        base_model=prepared.given_model(mode) if config.model_name_or_path else None,
        aids=config.auxiliary_signals,
        training_data=summary.training_data,
        crops=prepared.crops,
        model_type=prepared.chat.family.config.model_type,
        point_order=config.point_order,
        window=config.window if style.format.has_points else 0,
        rewards=list(config.rewards) if isinstance(config, GrpoRunConfig) else None,
    )
