"""From presets, files, a checkpoint and flags to one `RunConfig`.

Precedence: flags or keywords, then the user's config file, then the Pointing checkpoint that training starts from,
then the preset. Only a `base` and the model choose the preset. Any other setting changes one thing, except that it
removes its rival in `REPLACES`, and what `_without_conflicts` lists.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import ds_configs
from pointing.config import Values, load_layers, merge, read_json, read_yaml
from pointing.config.conversion import file_settings, typed_settings
from pointing.config.merging import Layer
from pointing.config.run import PACKED_ATTENTION, RunConfig
from pointing.config.sections import TraceSettings
from pointing.config.trl_settings import DEFAULTS_KEY
from pointing.console import note
from pointing.errors import UserError
from pointing.folders import absolute_name
from pointing.runs.checkpoint import CheckpointInfo
from pointing.traces import trace_format
from pointing.traces.window import SlidingWindow
from pointing.training.continuing import inherited_settings, starting_checkpoints

Config = TypeVar("Config", bound=RunConfig)

PRESETS = Path(__file__).parents[1] / "presets"

NESTED_KEYS = ("architecture", "scenes")
REPLACES = {
    "num_train_epochs": "max_steps",
    "lr_scheduler_type": "lr_scheduler_kwargs",
    "gradient_checkpointing": "activation_checkpointing",
    "gradient_accumulation_steps": "global_batch_size",
    "global_batch_size": "gradient_accumulation_steps",
    "fp16": "bf16",
    "dataset": "dataset_weights",
}
_FIRST_RUN_ONLY = ("align_projector", "coordinate_tokens")


def resolve_config(recipe: str, config_class: type[Config], values: Mapping[str, Any]) -> Config:
    """Build the configuration of a run.

    Args:
        recipe: The recipe whose presets apply.
        config_class: `RunConfig`, or a recipe's subclass of it.
        values: The settings with the highest precedence. Their `base` key may name a preset or a file.
    """
    presets = PRESETS / recipe

    def read(path: Path) -> Values:
        return file_settings(read_yaml(path), path, config_class)

    layers = load_layers(config_class.resolve_paths(typed_settings(values, config_class, ""), Path()), presets, read)
    given = _merge(layers)
    checkpoints = starting_checkpoints(given.get("model_name_or_path"))
    if "base" not in given:
        preset = _default_preset(presets, given.get("model_name_or_path"), checkpoints)
        layers = load_layers({"base": preset}, presets, read) + layers
    preset_layers = [layer for layer in layers if layer.path and layer.path.parent == presets]
    user_layers = [layer for layer in layers if layer not in preset_layers]
    from_user = _merge(user_layers)
    merged = _merge([*preset_layers, Layer(inherited_settings(checkpoints, from_user)), *user_layers])
    merged.pop("base", None)
    merged["output_dir"] = merged.get("output_dir") or f"runs/{recipe}"
    if values.get("dataset") and values.get("scenes"):
        raise UserError("give --dataset or --scenes, and not both")
    # A run that is repeated elsewhere takes its precision from that machine.
    merged.get(DEFAULTS_KEY, {}).pop("bf16", None)
    merged = _without_conflicts(_with_deepspeed_settings(_with_global_batch(merged)), from_user, bool(checkpoints))
    config = config_class.from_values(_with_absolute_folders(merged))
    _check_formats(config.traces)
    return config


def _merge(layers: list[Layer]) -> Values:
    return merge((layer.values for layer in layers), NESTED_KEYS, REPLACES)


def _default_preset(presets: Path, model: str | None, checkpoints: list[CheckpointInfo]) -> str:
    """`finetune` for a model that is named, unless it is a compact one. Otherwise, the recipe's own small model."""
    names = ["demo", "compact", "tiny", "finetune"]
    if model and not any(info.model_type == "compact" for info in checkpoints):
        names.insert(0, "finetune")
    return next(name for name in names if (presets / f"{name}.yaml").is_file())


def _check_formats(traces: TraceSettings) -> None:
    if not trace_format(traces.trace).has_points:
        raise UserError(f"the {traces.trace} trace has no points; for direct answers alone, use --modes direct")
    if trace_format(traces.direct_trace).has_points:
        raise UserError(f"direct_trace must have no points, and {traces.direct_trace} has")
    if traces.window and "point" in traces.modes:
        SlidingWindow(trace_format(traces.trace), traces.window)


def conflicts_with_muon(values: Values) -> bool:
    deepspeed = values.get("deepspeed") or os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"
    return bool(deepspeed or values.get("fp16") or not values.get("optim", "adamw_torch").startswith("adamw_torch"))


def _without_conflicts(values: Values, from_user: Values, continues: bool) -> Values:
    """A preset's setting gives way to one that it cannot go with. If the user asked for both, that is an error."""
    # A named model has its architecture, and one that `continues` to point has its tokens and its aligned projector.
    settled = ["architecture"] * bool(values.get("model_name_or_path")) + [*_FIRST_RUN_ONLY] * continues
    values = {key: value for key, value in values.items() if key not in settled or key in from_user}
    if values.get("dataset"):
        values["scenes"] = None
    if values.get("muon") and "muon" not in from_user and conflicts_with_muon(values):
        note("Muon is off, because it cannot go with DeepSpeed, fp16 or another --optim; the model may need more steps")
        values = values | {"muon": False}
    is_padded = values.get("attn_implementation") not in PACKED_ATTENTION
    if values.get("attention_loss") and "attention_loss" not in from_user and is_padded:
        note("the attention loss is off, because it cannot go with another --attn_implementation")
        values = values | {"attention_loss": 0}
    if values.get("window") and "window" not in from_user and "trace" in from_user:
        text_format = trace_format(values["trace"])
        if text_format.has_points and not text_format.supports_window:
            note("the sliding window is off, because this trace format has no running index")
            values = values | {"window": 0}
    return values


def _with_global_batch(values: Values) -> Values:
    """Setting `gradient_accumulation_steps`, as a stock TRL script does, determines the global batch size."""
    values = dict(values)
    if (accumulation := values.pop("gradient_accumulation_steps", None)) is None:
        return values
    from pointing.distributed import world_size  # Slow to import.

    total = values.get("per_device_train_batch_size", 8) * accumulation * world_size()
    if values.get("global_batch_size", total) != total:
        raise UserError(
            f"global_batch_size is {values['global_batch_size']}, but the device batch, the accumulation steps and "
            f"the ranks multiply to {total}; leave out gradient_accumulation_steps"
        )
    return values | {"global_batch_size": total}


def _with_deepspeed_settings(values: Values) -> Values:
    """Replace a name or a path by the settings themselves, so that the saved `config.yaml` is complete."""
    name = values.get("deepspeed")
    if not isinstance(name, str):
        return values
    path = ds_configs.NAMED.get(name.replace("-", "_"), Path(name))
    if name != "none" and not path.is_file():
        raise UserError(f"--deepspeed {name} is neither a file nor one of none, {', '.join(ds_configs.NAMED)}")
    return values | {"deepspeed": None if name == "none" else read_json(path)}


def _with_absolute_folders(values: Values) -> Values:
    """A saved config or adapter can then find its folders from any working directory."""

    def absolute(name: Any) -> Any:
        return list(map(absolute_name, name)) if isinstance(name, list) else absolute_name(name)

    return values | {
        key: absolute(values[key]) for key in ("dataset", "ood_dataset", "model_name_or_path") if values.get(key)
    }
