"""Training one mode, from its last whole checkpoint if it has one, to a finished checkpoint folder."""

import importlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from pointing import distributed
from pointing.atomic import remove, write_json
from pointing.console import note
from pointing.models.loading import load_weights
from pointing.models.private_api import drop_weight_conversions
from pointing.runs.checkpoint import LOG_NAME, CheckpointInfo
from pointing.training import zero
from pointing.training.checkpoints import CheckpointCallback, rotate_checkpoints
from pointing.training.data.collators import Collator, PackedCollator, StockCollator
from pointing.training.data.feature_cache import FeatureCache
from pointing.training.data.training_set import BLANK_KEY, TrainingSet
from pointing.training.hooks import compile_layers
from pointing.training.memory import should_checkpoint_activations
from pointing.training.preparation import PreparedData
from pointing.training.signals import SIGTERM_EXIT_CODE, catch_sigterm
from pointing.training.trainer import PointingTrainer, ProgressBar
from pointing.training.weights import freeze_parts, frozen_parts, lora_config


def build_trainer(
    prepared: PreparedData, mode: str, folder: Path, resume: Path | None = None, start: Path | None = None
) -> PointingTrainer:
    """A trainer that saves its resumable checkpoints in `folder`, ready to start or to go on from `resume`."""
    config, chat = prepared.config, prepared.chat
    examples, order = prepared.training_set(mode), prepared.order
    args = config.sft_config(
        output_dir=str(folder),
        max_steps=len(order),
        torch_compile=config["torch_compile"] and not config.packs,
        activation_checkpointing=should_checkpoint_activations(config, chat.family, prepared.longest(mode)),
        run_name=f"{config['run_name'] or config.folder.name}-{mode}",
        lr_scheduler_kwargs=_in_steps(config["lr_scheduler_kwargs"], len(order)),
    )
    zero.start(args)
    options = config.model
    # The trainer's own resume skips, with only a warning, every weight that transformers renamed as it saved.
    # For Qwen2-VL that is nearly all of them. Adapters and DeepSpeed's state are restored properly.
    weights = resume if resume and not options.use_peft and args.deepspeed_plugin is None else start or prepared.model
    model = load_weights(weights, options.dtype, options.model_revision, options.attn_implementation)
    freeze_parts(model, chat.family, frozen_parts(config.run, chat.family))
    if config["torch_compile"] and config.packs:
        compile_layers(model, chat.family)
    collator = _collator(prepared, examples, model, args, order)
    return PointingTrainer(
        model,
        args,
        collator,
        order,
        config.run.learning_rates,
        config.run.muon,
        peft_config=lora_config(model, type(chat.family), config),
    )


def fit(prepared: PreparedData, mode: str, start: Path | None = None) -> None:
    config = prepared.config
    folder, keep = config.folder / "checkpoints" / mode, config["save_total_limit"] or 2**31
    resume = distributed.on_rank_zero(lambda: rotate_checkpoints(folder, keep))
    if resume:
        note(f"resuming {mode} from {resume}")
    trainer = build_trainer(prepared, mode, folder, resume, start)
    if zero.stage(trainer.args) == 3:
        drop_weight_conversions(trainer.model)
    info = _describe(prepared, mode)
    with catch_sigterm() as sigterm:
        survival = CheckpointCallback(trainer, keep, sigterm, info.save)
        trainer.add_callback(survival)
        trainer.add_callback(ProgressBar(f"train {mode}"))
        trainer.train(resume_from_checkpoint=str(resume) if resume else None)
        if not survival.interrupted:
            _save_finished(trainer, info, folder, config.folder / mode)
        [interrupted] = distributed.on_any_rank(sigterm.is_set())
    if interrupted:
        note(f"stopped by SIGTERM and saved at step {trainer.state.global_step}; the same command resumes")
        raise SystemExit(SIGTERM_EXIT_CODE)
    prepared.close()
    zero.release(trainer)
    if "wandb" in trainer.args.report_to:
        # The trainer leaves its run open, and the next mode would log into it.
        importlib.import_module("wandb").finish()


def _save_finished(trainer: PointingTrainer, info: CheckpointInfo, folder: Path, destination: Path) -> None:
    draft = folder / "finished"
    distributed.on_rank_zero(lambda: remove(draft))
    trainer.save_model(str(draft))

    def publish() -> None:
        info.save(draft)
        write_json(
            draft / LOG_NAME, [entry for entry in trainer.state.log_history if "loss" in entry or "train_loss" in entry]
        )
        # A pickle of the trainer's arguments, which would carry a Hub token to whoever gets the model.
        remove(draft / "training_args.bin")
        draft.replace(destination)
        remove_checkpoints(folder)

    distributed.on_rank_zero(publish)


def remove_checkpoints(folder: Path) -> None:
    """Resumable state is several times the size of the model, and of no use once it is trained. Trackers' logs stay."""
    for checkpoint in folder.glob("checkpoint-*"):
        remove(checkpoint)
    remove(folder / "README.md")
    for empty in (folder, folder.parent):
        if empty.is_dir() and not any(empty.iterdir()):
            empty.rmdir()


def _collator(prepared: PreparedData, examples: TrainingSet, model: Any, args: Any, order: np.ndarray) -> Collator:
    config, family = prepared.config, prepared.chat.family
    always_an_image = bool(family.vision_path) and (args.deepspeed_plugin is not None or args.world_size > 1)
    if not config.packs:
        return StockCollator(examples, always_an_image)
    # Under ZeRO-3 no rank holds the tower, so it cannot run apart from the training step.
    tower_is_fixed = "vision" in frozen_parts(config.run, family) and family.caches_tower and zero.stage(args) < 3
    if not tower_is_fixed or examples.conversations.augmentation.is_active:
        return PackedCollator(examples, always_an_image)
    indices = order[order < len(examples.image_keys)]
    indices = indices[examples.image_keys[indices] != BLANK_KEY]
    index_of = dict(zip(examples.image_keys[indices].tolist(), indices.tolist(), strict=True))
    if len(indices) * len(config.run.modes) <= len(index_of):
        return PackedCollator(examples, always_an_image)

    def load_image(key: int) -> Image.Image:
        example = examples.blank() if key == BLANK_KEY else examples.get(index_of[key])
        assert example.load_image
        return example.load_image()

    # The blank is cached too: under ZeRO, gradients must arrive in the same order on every rank.
    cache, keys = FeatureCache(prepared.folder / "features"), sorted(index_of) + [BLANK_KEY] * always_an_image
    with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16):
        filled = cache.fill(model.to(args.device), family, keys, load_image)
    return PackedCollator(examples, always_an_image, cache if filled else None)


def _in_steps(scheduler: dict[str, Any] | None, steps: int) -> dict[str, Any] | None:
    """`num_decay_steps` below 1 is a share of the run, as `warmup_steps` is."""
    if scheduler and 0 < scheduler.get("num_decay_steps", 0) < 1:
        return scheduler | {"num_decay_steps": math.ceil(scheduler["num_decay_steps"] * steps)}
    return scheduler


def _describe(prepared: PreparedData, mode: str) -> CheckpointInfo:
    config, run, summary = prepared.config, prepared.config.run, prepared.summary
    style, data = run.style(mode), summary.training_data
    # A search points at more objects than it has targets, and a crop at fewer than its photo has.
    budget = 2 * max(summary.lengths[mode].answers)
    budget = (
        budget + style.format.free_tokens
        if prepared.crops
        else max(budget, prepared.chat.token_budget(style.format, data.max_count))
    )
    return CheckpointInfo(
        trace=Path(run.trace_of(mode)).name,
        frame=style.format.frame,
        prompt=style.prompt,
        max_pixels=run.max_pixels,
        dtype="bfloat16" if config.bf16 else "float16" if config["fp16"] else config.model.dtype,
        batch_size=config["per_device_eval_batch_size"],
        max_new_tokens=run.max_new_tokens or budget,
        seed=config["seed"],
        base_model=config.model.model_name_or_path,
        aids=run.aids,
        training_data=data,
        crops=prepared.crops,
    )
