"""Training from a Pointing checkpoint, whose trace format, prompt and image settings carry over."""

from functools import cache
from pathlib import Path

from pointing.config import Values
from pointing.console import note, warn
from pointing.errors import UserError
from pointing.plugins import is_plugin
from pointing.runs.checkpoint import INFO_NAME, CheckpointInfo, find_checkpoints, read_info

_TRACE_KEYS = {"point": ("trace", "prompt"), "direct": ("direct_trace", "direct_prompt")}
_CROP_KEYS = ("scale", "crop_size", "flips", "views")
_FREE_TO_CHANGE = ("flips", "views")


def starting_checkpoints(model: str | None) -> list[CheckpointInfo]:
    """The `pointing.json` of a checkpoint or a Hub model, or of each model of a run. Empty for any other model."""
    if model is None:
        return []
    path = Path(model).expanduser()
    folder = path if path.is_dir() else _download_info(model)
    return (
        [info for checkpoint in find_checkpoints(folder) or [folder] if (info := read_info(checkpoint))]
        if folder
        else []
    )


def inherited_settings(checkpoints: list[CheckpointInfo], given: Values) -> Values:
    """The settings that the checkpoints were trained with. A `given` setting that changes one causes a warning."""
    if not checkpoints:
        return {}
    inherited = _image_settings(checkpoints[0], given)
    for info in checkpoints:
        inherited |= _trace_settings(info, given)
    for key, value in inherited.items():
        wanted = Path(given[key]).name if key.endswith("trace") and key in given else given.get(key, value)
        if wanted != value and key not in _FREE_TO_CHANGE:
            warn(f"the checkpoint was trained with {key} {value!r}, and has to relearn it for {wanted!r}")
    if kept := [key for key, value in inherited.items() if value is not None and key not in given]:
        note(f"continuing with the checkpoint's own {', '.join(kept)}")
    return inherited


def _trace_settings(info: CheckpointInfo, given: Values) -> Values:
    mode = "point" if info.frame else "direct"
    trace_key, prompt_key = _TRACE_KEYS[mode]
    if mode not in given.get("modes", [mode]):
        return {}
    if is_plugin(info.trace) and trace_key not in given:
        raise UserError(
            f"the checkpoint writes the trace format of {info.trace}, and code runs only when you name it: "
            f"add --{trace_key} with the path of that file"
        )
    if Path(given.get(trace_key, info.trace)).name != info.trace:
        # The prompt asks for the old format.
        return {trace_key: info.trace}
    pointing = {"point_order": info.point_order, "window": info.window} if mode == "point" else {}
    return {trace_key: info.trace, prompt_key: info.prompt} | {key: value for key, value in pointing.items() if value}


def _image_settings(info: CheckpointInfo, given: Values) -> Values:
    settings: Values = {"max_pixels": info.max_pixels}
    if info.crops:
        settings["crops"] = True
        if given.get("crops") is not False:
            settings |= {key: getattr(info.crops, key) for key in _CROP_KEYS}
            settings |= {"scales": info.crops.scales} if info.crops.pyramid else {}
    return settings


@cache
def _download_info(name: str) -> Path | None:
    """The folder with a Hub model's `pointing.json`. If the model cannot be reached, loading it will say so."""
    from huggingface_hub import hf_hub_download  # Slow to import.

    try:
        return Path(hf_hub_download(name, INFO_NAME)).parent
    except (OSError, ValueError):
        return None
