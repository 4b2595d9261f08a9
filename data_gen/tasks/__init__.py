"""Synthetic tasks. To add one, write its file, list it here and give it presets in `configs/NAME/`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_gen.tasks.boards import Boards
from data_gen.tasks.comparison import Comparison
from data_gen.tasks.counting import Counting
from data_gen.tasks.lists import Lists
from data_gen.tasks.search import Search
from data_gen.tasks.task import Task
from pointing.config import find_config, load_settings, read_yaml, validate_as
from pointing.errors import UserError, look_up
from pointing.plugins import is_plugin, plugin_class

TASKS: dict[str, type[Task]] = {
    "counting": Counting,
    "search": Search,
    "boards": Boards,
    "comparison": Comparison,
    "lists": Lists,
}

PRESETS = Path(__file__).parent.parent / "configs"


def task_class(name: str) -> type[Task]:
    """A task of ours by name, or the one in a user's Python file."""
    if not is_plugin(name):
        return look_up("task", name.lower(), TASKS)
    kind = plugin_class(name, Task)
    if not isinstance(getattr(kind, "name", None), str):
        raise UserError(f'{name}: {kind.__name__} needs a name, such as `name = "{Path(name).stem}"`')
    return kind


def load_task(name: str, config: str | Path | Mapping[str, Any] | None = None) -> Task:
    """The task `name`, with the settings of a preset (by default `tiny`), a YAML file or a mapping.

    Settings are laid over the `paper` preset, or over what their `base` key names. A recipe's file serves too.
    A user's own task has no presets: its settings are laid over the defaults of its class.
    """
    kind = task_class(name)
    presets, own = PRESETS / ("none" if is_plugin(name) else kind.name), is_plugin(name)
    source, values = name if own else "scenes", {} if config is None else config
    if not isinstance(values, Mapping) or (config is None and not own):
        source = str(config or "tiny")
        values = _read_scenes(find_config(source, presets))
    settings = load_settings(values, presets, read=_read_scenes)
    if "base" not in settings and not own:
        settings = load_settings(settings | {"base": "paper"}, presets)
    settings.pop("base", None)
    return validate_as(kind, settings, source)


def anchor_files(scenes: Any, folder: Path) -> Any:
    """Scene settings from a file in `folder`, with the files that they name found from there."""

    def anchored(name: Any) -> Any:
        return str((folder / Path(name).expanduser()).resolve()) if isinstance(name, str) else name

    if isinstance(scenes, str):
        return anchored(scenes) if (folder / scenes).is_file() else scenes
    if not isinstance(scenes, Mapping):
        return scenes
    scenes = dict(scenes)
    if isinstance(scenes.get("sprites"), list):
        files = scenes["sprites"]
        scenes["sprites"] = {Path(str(file)).stem: file for file in files}
        if len(scenes["sprites"]) < len(files):
            raise UserError("two sprites have the same file name: name them, as in `sprites: {cat: a/cat.png}`")
    if isinstance(scenes.get("sprites"), dict):
        scenes["sprites"] = {name: anchored(file) for name, file in scenes["sprites"].items()}
    if "base" in scenes:
        scenes["base"] = anchor_files(scenes["base"], folder)
    return scenes


def _read_scenes(path: Path) -> dict[str, Any]:
    values = read_yaml(path)
    if "scenes" in values:
        prompts = {key: values[key] for key in ("prompt", "direct_prompt") if values.get(key) is not None}
        values = (values["scenes"] if isinstance(values["scenes"], dict) else {"base": values["scenes"]}) | prompts
    return anchor_files(values, path.parent)
