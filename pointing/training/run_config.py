"""All the settings of a run, and what follows from them on this machine."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import DeepSpeedPlugin, parse_flag_from_env
from trl import ModelConfig, SFTConfig

from pointing import distributed
from pointing.config import validate_as
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.models.scratch import Architecture
from pointing.prompts import PROMPT_KEYS
from pointing.training.data.schedule import Schedule
from pointing.training.settings import RunSettings

# SFTConfig and ModelConfig settings that would be ignored, or would change what is supervised.
UNSUPPORTED = {
    name: reason
    for names, reason in [
        ("packing packing_strategy padding_free eval_packing pad_to_multiple_of", "batches are already packed"),
        ("assistant_only_loss completion_only_loss", "the loss is always on the answer alone"),
        ("truncation_mode", "examples are never cut"),
        ("chat_template_path eos_token pad_token", "the model's own chat template and tokens are used"),
        (
            "eval_strategy eval_steps eval_on_start load_best_model_at_end",
            "models are tested by generation, at the end",
        ),
        ("train_sampling_strategy shuffle_dataset ignore_data_skip", "the order of rows is fixed by --seed"),
        ("dataloader_in_order auto_find_batch_size", "the rows of each step are fixed by --global_batch_size"),
        ("dataset_kwargs dataset_text_field remove_unused_columns", "Pointing prepares the rows itself"),
        ("resume_from_checkpoint enable_jit_checkpoint save_only_model", "rerunning the same command resumes"),
        ("model_init_kwargs", "use --dtype, --attn_implementation and --model_revision"),
        ("trust_remote_code", "every supported family is built into transformers"),
        ("load_in_4bit load_in_8bit", "quantised training is not supported"),
        ("fsdp fsdp_config parallelism_config", "use --deepspeed to shard a model"),
        ("torch_compile_backend torch_compile_mode", "use --torch_compile alone"),
        ("label_smoothing_factor", "TRL is removing it"),
        ("push_to_hub", "upload a finished checkpoint with `hf upload`"),
    ]
    for name in names.split()
}

_DEFAULTS = {"max_length": 8192, "save_total_limit": 2}


@dataclass(frozen=True)
class RunConfig:
    """Every value that the preset, the file and the flags set, by key. Anything else has its library's default."""

    values: dict[str, Any]
    settings_class: type[RunSettings] = RunSettings

    def __post_init__(self) -> None:
        for name, reason in UNSUPPORTED.items():
            if self.values.get(name, default_of(name)) != default_of(name):
                raise UserError(f"{name} cannot be set: {reason}")
        if self.model.model_name_or_path and self.run.architecture:
            raise UserError(
                "architecture describes a model built from scratch, so it cannot go with model_name_or_path"
            )
        if not self.model.model_name_or_path:
            _ = self.architecture
        if self.model.use_peft and not self.model.model_name_or_path:
            raise UserError("LoRA adapts a pretrained model: give --model_name_or_path")
        for name in ("per_device_train_batch_size", "per_device_eval_batch_size", "save_total_limit", "max_length"):
            if self[name] is not None and self[name] < 1:
                raise UserError(f"{name} must be 1 or more, not {self[name]}")
        if not 0 <= self["seed"] < 2**32:
            raise UserError(f"seed must be from 0 to {2**32 - 1}")
        if self["max_steps"] <= 0 and (self["max_steps"] == 0 or self["num_train_epochs"] <= 0):
            raise UserError("there are no steps to train: max_steps or num_train_epochs must be above 0")
        if not all(0 <= rate < math.inf for rate in (self["learning_rate"], *self.run.learning_rates.values())):
            raise UserError("a learning rate must be a number from 0 up")

    def __getitem__(self, name: str) -> Any:
        """An `SFTConfig` setting."""
        return self.values.get(name, default_of(name))

    @cached_property
    def run(self) -> Any:
        return self.settings_class(**self._values_for(self.settings_class))

    @cached_property
    def model(self) -> Any:
        return ModelConfig(**self._values_for(ModelConfig))

    @property
    def architecture(self) -> Architecture:
        return validate_as(Architecture, self.run.architecture or {}, "architecture")

    @property
    def folder(self) -> Path:
        return Path(self["output_dir"]).expanduser()

    @property
    def device(self) -> torch.device:
        best = distributed.best_device()
        # A model from scratch is sized for a CPU, and only a CUDA device is worth leaving it for.
        stays = best.type != "cuda" and not self.model.model_name_or_path
        return torch.device("cpu") if self["use_cpu"] or stays else best

    @cached_property
    def deepspeed(self) -> dict[str, Any] | None:
        """The DeepSpeed settings in force: ours, or else those that `accelerate launch` was given."""
        if not self["deepspeed"] and parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
            return DeepSpeedPlugin().deepspeed_config
        return self["deepspeed"]

    @property
    def bf16(self) -> bool:
        """As asked, or else wherever the hardware has it."""
        if self["bf16"] is not None:
            return self["bf16"]
        return (
            self.device.type == "cuda" and not self["fp16"] and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    @property
    def packs(self) -> bool:
        """Whether training takes the fast path. Asking for an attention implementation is asking for the stock one."""
        return self.run.fast_path and self.model.attn_implementation in (None, "sdpa")

    def with_dataset_prompts(self, dataset: Dataset) -> "RunConfig":
        """With the dataset's own prompt wherever none is set. Failing that, a model from scratch gets a short one."""
        prompts = {key: dataset.prompt(mode) for mode, key in PROMPT_KEYS.items()}
        if not self.model.model_name_or_path:
            what = " {label}" if len(dataset.labels("train")) > 1 else ""
            prompts = {"prompt": f"Point{what}.", "direct_prompt": f"Count{what}."} | _given(prompts)
        return replace(self, values=self.values | prompts | _given({key: self.values.get(key) for key in prompts}))

    def schedule(self, image_rows: int) -> Schedule:
        images = self.run.global_batch_size - self.run.texts_per_step
        steps = (
            self["max_steps"] if self["max_steps"] > 0 else math.ceil(self["num_train_epochs"] * image_rows / images)
        )
        seed = self["seed"] if self["data_seed"] is None else self["data_seed"]
        return Schedule(image_rows, steps, images, self.run.texts_per_step, seed, self.run.stages)

    def micro_batch(self, world_size: int) -> tuple[int, int]:
        """The largest batch on a device that divides the global one, and the accumulation steps that make it up."""
        share, rest = divmod(self.run.global_batch_size, world_size)
        if rest:
            raise UserError(
                f"a global batch of {self.run.global_batch_size} cannot be shared by {world_size} ranks: "
                f"set --global_batch_size to a multiple of {world_size}"
            )
        most = min(share, self["per_device_train_batch_size"])
        size = next(size for size in range(most, 0, -1) if share % size == 0)
        return size, share // size

    def sft_config(self, **decided: Any) -> Any:
        size, accumulation = self.micro_batch(distributed.world_size())
        fixed = {
            "per_device_train_batch_size": size,
            "gradient_accumulation_steps": accumulation,
            "use_cpu": self.device.type == "cpu",
            "bf16": self.bf16,
            "train_sampling_strategy": "sequential",
            "remove_unused_columns": False,
            "dataset_kwargs": {"skip_prepare_dataset": True},
            "max_length": None,
            # `CheckpointCallback` deletes old checkpoints, and only once the new one is whole.
            "save_total_limit": None,
        }
        workers = {"dataloader_num_workers": 2 if self.device.type == "cuda" else 0}
        try:
            args = SFTConfig(**workers | self._values_for(SFTConfig) | fixed | decided)
        except ValueError as error:
            raise UserError(" ".join(str(error).split())) from None
        # Without a launcher, several visible GPUs would mean DataParallel, which TRL refuses.
        args._n_gpu = min(args.n_gpu, 1)
        return args

    def _values_for(self, kind: Any) -> dict[str, Any]:
        return {item.name: self.values[item.name] for item in fields(kind) if item.name in self.values}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def default_of(name: str) -> Any:
    known = SFTConfig.__dataclass_fields__ | ModelConfig.__dataclass_fields__
    return _DEFAULTS.get(name, known[name].default)
