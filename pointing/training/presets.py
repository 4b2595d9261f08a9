"""From presets, files, a checkpoint and flags to one `RunConfig`.

Precedence: flags or keywords, then the user's config file, then the Pointing checkpoint that training starts from,
then the preset.
"""

import os
import typing
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

import ds_configs
from pointing.config import (
    FORMAT_VERSION,
    Values,
    check_version,
    load_layers,
    merge,
    parse_yaml,
    read_json,
    read_yaml,
    validate_as,
)
from pointing.config.merging import Layer
from pointing.config.run import RunConfig
from pointing.config.trl_settings import UNSUPPORTED, trl_fields, trl_setting_names
from pointing.console import note
from pointing.errors import UserError, did_you_mean
from pointing.runs.checkpoint import CheckpointInfo
from pointing.runs.folder import Run
from pointing.traces import trace_format
from pointing.traces.window import SlidingWindow
from pointing.training.continuing import inherited_settings, starting_checkpoints

Config = TypeVar("Config", bound=RunConfig)

PRESETS = Path(__file__).parents[2] / "recipes" / "configs"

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
_MAPPING_KEYS = (*NESTED_KEYS, "curriculum")
_FIRST_RUN_ONLY = ("align_projector", "coordinate_tokens")
_TINY_SETTINGS = ("dataset", "scenes", "architecture", "trace", "text_replay", "counting_on", "fillers", "curriculum")


def resolve_config(recipe: str, config_class: type[Config], values: Mapping[str, Any], source: object = "") -> Config:
    """Build the configuration of a run.

    Args:
        recipe: The recipe whose presets apply.
        config_class: `RunConfig`, or a recipe's subclass of it.
        values: The settings with the highest precedence. Their `base` key may name a preset or a file.
        source: What to call `values` in an error message.
    """
    presets = PRESETS / recipe

    def read(path: Path) -> Values:
        return file_settings(read_yaml(path), path, config_class)

    layers = load_layers(
        config_class.resolve_paths(typed_settings(values, config_class, source), Path()), presets, read
    )
    given = _merge(layers)
    checkpoints = starting_checkpoints(given.get("model_name_or_path"))
    folder = given.get("output_dir") or f"runs/{recipe}"
    if "base" not in given:
        preset = _default_preset(presets, given, checkpoints, Path(folder).expanduser())
        layers = load_layers({"base": preset}, presets, read) + layers
    preset_layers = [layer for layer in layers if layer.path and layer.path.parent == presets]
    user_layers = [layer for layer in layers if layer not in preset_layers]
    from_user = _merge(user_layers)
    inherited = Layer(inherited_settings(checkpoints, from_user))
    merged = {"output_dir": folder} | _merge([*preset_layers, inherited, *user_layers])
    merged.pop("base", None)
    if checkpoints:
        # A model that points already has its tokens and its aligned projector.
        merged = {key: value for key, value in merged.items() if key not in _FIRST_RUN_ONLY or key in from_user}
    merged = _with_saved_precision(merged, Run(Path(folder).expanduser()).config)
    merged = _with_usable_optimizer(_with_deepspeed_settings(_with_global_batch(merged)), from_user)
    config = validate_as(config_class, _with_absolute_folders(merged), "")
    if not trace_format(config.trace).has_points:
        raise UserError(f"the {config.trace} trace has no points; for direct answers alone, use --modes direct")
    if trace_format(config.direct_trace).has_points:
        raise UserError(f"direct_trace must have no points, and {config.direct_trace} has")
    if config.window and "point" in config.modes:
        SlidingWindow(trace_format(config.trace), config.window)
    return config


def file_settings(values: Values, path: Path, config_class: type[RunConfig]) -> Values:
    """Validate settings from the file at `path`, and resolve the paths in them relative to it."""
    values = dict(values)
    check_version(values.pop("format_version", FORMAT_VERSION), path)
    values.pop("dataset_hash", None)
    return config_class.resolve_paths(typed_settings(values, config_class, path), path.parent)


def typed_settings(values: Mapping[str, Any], config_class: type[RunConfig], source: object) -> Values:
    """Convert each value to the type of its setting. Flags arrive as strings, and TRL does not check types itself."""
    prefix = f"{source}: " if source else ""
    typed: Values = {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        if name in typed:
            raise UserError(f"{prefix}{name} is set twice")
        if name == "base":
            typed[name] = _plain(value)
            continue
        if name in config_class.model_fields:
            annotation = config_class.model_fields[name].rebuild_annotation()
        elif name in (known := trl_setting_names(config_class.trl_config)):
            annotation = _trl_annotation(name, config_class.trl_config)
        else:
            raise UserError(f"{prefix}unknown key {key}{did_you_mean(name, [*config_class.model_fields, *known])}")
        typed[name] = _convert(_plain(value), annotation, name, prefix)
        if name in UNSUPPORTED and typed[name] != trl_fields(config_class.trl_config)[name].default:
            raise UserError(f"{name} cannot be set: {UNSUPPORTED[name]}")
    return typed


def accepted_types(annotation: Any) -> set[Any]:
    """The outermost types that an annotation accepts: `{list, NoneType}` for `list[str] | None`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return accepted_types(arguments[0])
    if origin in (typing.Union, UnionType):
        return set().union(*map(accepted_types, arguments))
    return set(map(type, arguments)) if origin is typing.Literal else {origin or annotation}


def _convert(value: Any, annotation: Any, name: str, prefix: str) -> Any:
    types = accepted_types(annotation)
    if isinstance(value, bool) and bool not in types:
        raise UserError(f"{prefix}{name} needs a value, and is not true or false")
    if isinstance(value, str) and value.startswith("{") and (dict in types or name in _MAPPING_KEYS):
        value = parse_yaml(value.encode(), f"--{name}")
    if name in _MAPPING_KEYS:
        # One layer may hold only a part of these, so they are validated after merging.
        return value
    if isinstance(value, str) and list in types and str not in types:
        value = value.replace(",", " ").split()
    adapter = TypeAdapter(
        annotation, config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=name not in RunConfig.model_fields)
    )
    try:
        return adapter.dump_python(adapter.validate_python(value), mode="json")
    except ValidationError as error:
        raise UserError(f"{prefix}{name}: {error.errors()[0]['msg']}, not {value!r:.60}") from None


def _plain(value: Any) -> Any:
    """Paths, datasets and runs as strings, also inside a list."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _trl_annotation(name: str, trl_config: str) -> Any:
    import trl  # Slow to import.

    annotation = (typing.get_type_hints(getattr(trl, trl_config)) | typing.get_type_hints(trl.ModelConfig))[name]
    choices = trl_fields(trl_config)[name].metadata.get("choices")
    return typing.Literal[tuple(choices)] if choices and annotation is str else annotation


def _merge(layers: list[Layer]) -> Values:
    return merge((layer.values for layer in layers), NESTED_KEYS, REPLACES)


def _default_preset(presets: Path, given: Values, checkpoints: list[CheckpointInfo], folder: Path) -> str:
    """The first of these presets that applies and that the recipe has."""
    available = {path.stem for path in presets.glob("*.yaml")}
    model = given.get("model_name_or_path")
    is_compact = any(info.model_type == "compact" for info in checkpoints)
    applies = {
        "compact": is_compact,
        "demo": "demo" in available and (is_compact if model else not _asks_for_tiny(given, folder)),
        "finetune": model,
        "tiny-point": "point" in given.get("modes", ()),
    }
    names = [*(name for name in applies if applies[name]), "tiny", "compact", "finetune"]
    return next(name for name in names if name in available)


def _asks_for_tiny(given: Values, folder: Path) -> bool:
    """Whether the settings bring their own data or model, or resume a run of `tiny`. The demo suits neither."""
    if keys := [key for key in _TINY_SETTINGS if key in given]:
        note(f"{keys[0]} is set, so the preset is tiny; to vary the demo, add --config demo")
        return True
    saved = Run(folder).config
    return "format_version" in saved and (saved.get("architecture") or {}).get("family") != "compact"


def conflicts_with_muon(values: Values) -> bool:
    deepspeed = values.get("deepspeed") or os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"
    return bool(deepspeed or values.get("fp16") or not values.get("optim", "adamw_torch").startswith("adamw_torch"))


def _with_usable_optimizer(values: Values, given: Values) -> Values:
    """A preset's Muon gives way to settings that it cannot go with. If the user asked for it, they are an error."""
    if values.get("muon") and "muon" not in given and conflicts_with_muon(values):
        note("Muon is off, because it cannot go with DeepSpeed, fp16 or another --optim; the model may need more steps")
        return values | {"muon": False}
    return values


def _with_saved_precision(values: Values, saved: Values) -> Values:
    """A run that set `bf16` keeps it when it is resumed. The first release's presets set it, and today's do not."""
    return {"bf16": saved["bf16"]} | values if "format_version" in saved and "bf16" in saved else values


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
        if isinstance(name, list):
            return list(map(absolute, name))
        path = Path(name).expanduser()
        return str(path.resolve()) if path.is_dir() else name

    return values | {
        key: absolute(values[key]) for key in ("dataset", "ood_dataset", "model_name_or_path") if values.get(key)
    }
