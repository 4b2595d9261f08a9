"""Synthetic tasks. To add one, write its file, list it here and give it a `tiny` preset in `configs/NAME/`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_gen.tasks.counting import Counting
from data_gen.tasks.task import Task
from pointing.config import checked, find_config, read_yaml, with_bases
from pointing.errors import look_up

TASKS: dict[str, type[Task]] = {
    "counting": Counting,
}

PRESETS = Path(__file__).parent.parent / "configs"


def load_task(name: str, config: str | Path | Mapping[str, Any] = "tiny") -> Task:
    """The task `name` with the settings of a preset, a YAML file or a mapping.

    Settings are laid over the `paper` preset, or over what their `base` key names. A recipe's file serves too.
    """
    kind, presets = look_up("task", name, TASKS), PRESETS / name
    source, beside = "scenes", Path()
    if not isinstance(config, Mapping):
        path = find_config(str(config), presets)
        source, beside, config = str(config), path.parent, read_yaml(path)
        if "scenes" in config:
            scenes = config["scenes"]
            config = scenes if isinstance(scenes, Mapping) else {"base": scenes}
    settings = with_bases(config, presets, beside)
    if "base" not in settings:
        settings = with_bases(settings | {"base": "paper"}, presets)
    del settings["base"]
    return checked(kind, settings, source)
