"""A recipe's settings: values laid over files and presets, and checked against their types."""

import dataclasses
import functools
import typing
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from trl import ModelConfig, SFTConfig

import ds_configs
from data_gen.tasks import anchor_files
from pointing import distributed
from pointing.config import FORMAT_VERSION, check_version, load_layers, parse_yaml, read_json, read_yaml
from pointing.errors import UserError, did_you_mean
from pointing.models.loading import absolute_if_folder
from pointing.plugins import is_plugin
from pointing.training.run_config import RunConfig
from pointing.training.settings import RunSettings

PRESETS = Path(__file__).parent / "configs"

_SHADOWS = {
    "num_train_epochs": "max_steps",
    "lr_scheduler_type": "lr_scheduler_kwargs",
    "gradient_checkpointing": "activation_checkpointing",
    "gradient_accumulation_steps": "global_batch_size",
    "global_batch_size": "gradient_accumulation_steps",
    "fp16": "bf16",
}


def resolve(recipe: str, settings: type[RunSettings], values: dict[str, Any]) -> RunConfig:
    """With no `base`, the preset is `finetune` for a pretrained model, and else the recipe's model from scratch."""
    presets = PRESETS / recipe

    def on_bases(upper: dict[str, Any]) -> dict[str, Any]:
        return functools.reduce(
            overlay,
            [
                it.values
                for it in load_layers(upper, presets, lambda path: file_values(read_yaml(path), path, settings))
            ],
        )

    values = on_bases(values)
    if "base" not in values:
        wanted = {"finetune": values.get("model_name_or_path"), "tiny-point": "point" in values.get("modes", ())}
        names = [*(name for name, applies in wanted.items() if applies), "tiny", "compact", "finetune"]
        values = on_bases(values | {"base": next(name for name in names if (presets / f"{name}.yaml").exists())})
    del values["base"]
    values.setdefault("output_dir", f"runs/{recipe}")
    _settle_batch(values)
    _settle_deepspeed(values)
    for key in ("dataset", "ood_dataset", "model_name_or_path"):
        if values.get(key):
            values[key] = absolute_if_folder(values[key])
    _anchor_traces(values, Path())
    return RunConfig(values, settings)


def file_values(values: dict[str, Any], path: Path, settings: type[RunSettings]) -> dict[str, Any]:
    """Values from the file at `path`, checked, and with the files that they name found from there."""
    values = dict(values)
    check_version(values.pop("format_version", FORMAT_VERSION), path)
    values.pop("dataset_hash", None)
    if "scenes" in values:
        values["scenes"] = anchor_files(values["scenes"], path.parent)
    _anchor_traces(values, path.parent)
    base = {"base": values.pop("base")} if "base" in values else {}
    return base | typed_values(values, settings, path)


def typed_values(values: dict[str, Any], settings: type[RunSettings], source: object) -> dict[str, Any]:
    """TRL does not check YAML values against their types, so each is converted or refused here."""
    kinds: tuple[Any, ...] = (settings, SFTConfig, ModelConfig)
    hints = {name: hint for kind in kinds for name, hint in typing.get_type_hints(kind).items()}
    known = [item.name for kind in kinds for item in dataclasses.fields(kind) if item.init]
    clean = {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        if name not in known:
            raise UserError(f"{source}: unknown key {key}{did_you_mean(name, known)}")
        if name in clean:
            raise UserError(f"{source}: {name} is set twice")
        if isinstance(value, str) and typing.get_origin(hints[name]) is list:
            value = value.replace(",", " ").split()
        if isinstance(value, str) and value.startswith("{") and "dict" in str(hints[name]):
            value = parse_yaml(value.encode(), f"--{name}")
        try:
            adapter = TypeAdapter(hints[name], config=ConfigDict(arbitrary_types_allowed=True))
            clean[name] = adapter.dump_python(adapter.validate_python(value), mode="json")
        except ValidationError as error:
            raise UserError(f"{source}: {name}: {error.errors()[0]['msg']}, not {value!r:.60}") from None
    return clean


def overlay(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """`upper` wins, also over settings of `lower` that would silently override it.

    `architecture` merges by key, and so do `scenes` that name no `base` of their own.
    """
    for key in ("architecture", "scenes"):
        if lower.get(key) and isinstance(upper.get(key), dict) and "base" not in upper[key]:
            below = lower[key] if isinstance(lower[key], dict) else {"base": lower[key]}
            upper = upper | {key: below | upper[key]}
    shadowed = {_SHADOWS[key] for key in upper.keys() & _SHADOWS.keys() if key != "fp16" or upper[key]}
    return {key: value for key, value in lower.items() if key not in shadowed} | upper


def _anchor_traces(values: dict[str, Any], folder: Path) -> None:
    for key in ("trace", "direct_trace"):
        if is_plugin(str(values.get(key))):
            values[key] = str((folder / Path(values[key]).expanduser()).resolve())


def _settle_batch(values: dict[str, Any]) -> None:
    """Asking for accumulation steps, as in a stock TRL script, sets the global batch."""
    if (accumulation := values.pop("gradient_accumulation_steps", None)) is None:
        return
    total = values.get("per_device_train_batch_size", 8) * accumulation * distributed.world_size()
    if values.get("global_batch_size", total) != total:
        raise UserError(
            f"global_batch_size is {values['global_batch_size']}, but the device batch, the accumulation steps and "
            f"the ranks multiply to {total}; leave out gradient_accumulation_steps"
        )
    values["global_batch_size"] = total


def _settle_deepspeed(values: dict[str, Any]) -> None:
    """A name or a path becomes the settings themselves, so that `config.yaml` is complete."""
    name = values.get("deepspeed")
    if not isinstance(name, str):
        return
    path = ds_configs.NAMED.get(name.replace("-", "_"), Path(name))
    if name != "none" and not path.is_file():
        raise UserError(f"--deepspeed {name} is neither a file nor one of none, {', '.join(ds_configs.NAMED)}")
    values["deepspeed"] = None if name == "none" else read_json(path)
