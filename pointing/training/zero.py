"""What DeepSpeed needs beyond `SFTConfig(deepspeed=...)`, so that one launch can train two models and test them."""

import gc
import os
from typing import Any

import torch

from pointing.models.private_api import release_parameter, unset_zero3_loading


def start(args: Any) -> None:
    """Call between `SFTConfig` and loading weights: ZeRO-3 shards them as they load, and must know the ranks."""
    if args.deepspeed_plugin is None:
        return
    import deepspeed

    deepspeed.init_distributed(verbose=False)
    # The global batch decides these, whatever a file or the launcher says.
    settings = args.deepspeed_plugin.deepspeed_config
    settings["train_micro_batch_size_per_gpu"] = args.per_device_train_batch_size
    settings["gradient_accumulation_steps"] = args.gradient_accumulation_steps
    settings["train_batch_size"] = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
    os.environ.pop("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", None)
    if stage(args) == 3:
        # Without this the trainer saves only shards, with no error.
        settings["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True


def stage(args: Any) -> int:
    return 0 if args.deepspeed_plugin is None else args.deepspeed_plugin.zero_stage


def release(trainer: Any) -> None:
    """Free the model and its optimiser state, which DeepSpeed's hooks keep alive, and switch ZeRO-3 loading off."""
    if trainer.is_deepspeed_enabled and hasattr(trainer.model_wrapped, "destroy"):
        trainer.model_wrapped.destroy()
    trainer.accelerator.free_memory()
    for parameter in trainer.model.parameters():
        release_parameter(parameter)
    trainer.optimizer = trainer.lr_scheduler = trainer.model_wrapped = trainer.deepspeed = None
    trainer.callback_handler.optimizer = trainer.callback_handler.lr_scheduler = None
    unset_zero3_loading()
    gc.collect()
    torch.cuda.empty_cache()
