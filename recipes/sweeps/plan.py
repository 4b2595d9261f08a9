"""Expanding a sweep's file into the runs that it describes."""

import importlib
import itertools
import json
import math
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, StringConstraints

from pointing.config import FORMAT_VERSION, Settings, Values, check_version, load_settings, merge, validate_as
from pointing.config.conversion import file_settings
from pointing.config.dataset_kinds import chat_datasets
from pointing.config.run import RunConfig
from pointing.dataset import Dataset
from pointing.errors import UserError, look_up
from pointing.folders import absolute_name
from pointing.runs.sweep import DATA_FOLDER
from pointing.training.configuring import NESTED_KEYS, REPLACES, resolve_config
from recipes.commands import RECIPES
from recipes.scenes import SceneConfig, with_scenes

SWEEPS = Path(__file__).parent / "presets"
MAX_CELLS = 1000

_PLAIN_NAME = r"\w[\w .,=+-]{0,99}"
_NOT_VARIED = {"seed": "list it under `seeds`", "output_dir": "--out sets it", "dry_run": "use --dry-run"}


def _data_command(text: str) -> str:
    if shlex.split(text)[:1] not in (["import"], ["generate"]) or "--out" in text:
        raise ValueError("a dataset is made by `import ...` or `generate ...`, with no --out")
    return text


def _choices(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        raise ValueError("put the values in brackets, and in quotes any that holds a comma")
    return value if isinstance(value, list) else [value]


def _seeds(value: Any) -> Any:
    """A list, `1, 2, 3` or `1-3`."""
    if isinstance(value, int):
        raise ValueError(f"write [{value}] for that seed, or 1-{value} for that many")
    if not isinstance(value, str):
        return value
    if span := re.fullmatch(r"([0-9]{1,10}) *[-\N{EN DASH}] *([0-9]{1,10})", value):
        return list(range(int(span[1]), int(span[2]) + 1)[: MAX_CELLS + 1])
    return value.replace(",", " ").split()


Name = Annotated[str, Field(coerce_numbers_to_str=True), StringConstraints(pattern=f"^{_PLAIN_NAME}$")]


class SweepFile(Settings):
    """A cell is one variant, at one point of the grid, with one seed."""

    format_version: int = FORMAT_VERSION
    recipe: str | None = None
    settings: Values = Field(default_factory=dict)
    """The settings that all cells share. `config` names the preset or the file that they override."""
    variants: dict[Name, Values | None] = Field(default_factory=dict)
    """Each may also have its own `recipe`, and a `panel` of the figure."""
    grid: dict[str, Annotated[list[Any], BeforeValidator(_choices), Field(min_length=1)]] = Field(default_factory=dict)
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(_seeds), Field(min_length=1)] = Field([0])
    datasets: dict[Name, Annotated[str, AfterValidator(_data_command)]] = Field(default_factory=dict)
    """Made once, inside the sweep's folder. A cell's `dataset` or `ood_dataset` may be one of these names."""


@dataclass(frozen=True)
class Cell:
    condition: str
    panel: str | None
    recipe: str
    seed: int
    values: Values
    """A recipe's YAML file."""
    config: RunConfig
    """Every setting, with those of its presets and files."""

    @property
    def needs_launcher(self) -> bool:
        return bool(self.config.trl.deepspeed)

    @property
    def path(self) -> str:
        """The path of the cell's run, inside the sweep's folder."""
        return f"{self.condition}/seed-{self.seed}"


def read_sweep(path: Path) -> SweepFile:
    values = load_settings({"base": str(path)}, SWEEPS, nested=["settings"])
    values.pop("base", None)
    check_version(values.get("format_version", FORMAT_VERSION), path)
    sweep = validate_as(SweepFile, values, path)
    if len(sweep.seeds) * max(1, len(sweep.variants)) * math.prod(map(len, sweep.grid.values())) > MAX_CELLS:
        raise UserError(f"{path} has more than the limit of {MAX_CELLS} cells")
    return sweep


def plan(sweep: SweepFile, path: Path, folder: Path) -> list[Cell]:
    """Every cell, checked as its recipe would check it. All conditions get one seed before any gets the next."""
    points = [dict(zip(sweep.grid, point, strict=True)) for point in itertools.product(*sweep.grid.values())]
    cells = []
    for seed, (variant, overrides), point in itertools.product(
        sweep.seeds, (sweep.variants or {"": {}}).items(), points
    ):
        parts = ([variant] if variant else []) + [f"{key}={_short(value)}" for key, value in point.items()]
        condition, overrides = ",".join(parts) or "all", dict(overrides or {})
        try:
            recipe, panel = overrides.pop("recipe", sweep.recipe), overrides.pop("panel", None)
            if twice := [
                key for key in overrides if key.replace("-", "_") in {name.replace("-", "_") for name in point}
            ]:
                raise UserError(f"{twice[0]} is set by both the variant and the grid")
            values = _merged([sweep.settings, overrides, point]) | {"seed": seed}
            for key in values.keys() & {"dataset", "ood_dataset"}:
                values[key] = _dataset_path(values[key], sweep, folder)
            cells.append(Cell(condition, panel and str(panel), str(recipe), seed, *_checked(recipe, values, path)))
        except UserError as error:
            raise UserError(f"{path}, {condition}: {str(error).removeprefix(f'{path}: ')}") from None
    # Some file systems ignore letter case.
    [(name, times)] = Counter(cell.path.lower() for cell in cells).most_common(1)
    if times > 1 or any(cell.condition.lower() == DATA_FOLDER for cell in cells):
        raise UserError(f"{path}: two cells would share the folder {name if times > 1 else DATA_FOLDER}")
    return cells


def _dataset_path(name: Any, sweep: SweepFile, folder: Path) -> Any:
    """The absolute folder of one of the sweep's datasets or of an existing one, or a list of them."""
    if isinstance(name, list):
        names = list(map(str, name))
        chats = chat_datasets(names)
        return [absolute_name(item) if item in chats else _dataset_path(item, sweep, folder) for item in names]
    if str(name) in sweep.datasets:
        return str((folder / DATA_FOLDER / str(name)).resolve())
    return name and str(Dataset(str(name)).folder.resolve())


def _merged(layers: list[Values]) -> Values:
    """Merge layers of settings. A dotted key such as `scenes.gradient` applies after all plain keys."""
    settings = []
    for key, value in sorted((item for layer in layers for item in layer.items()), key=lambda item: "." in item[0]):
        name, *inner = key.split(".")
        name = name.replace("-", "_")
        if name in _NOT_VARIED:
            raise UserError(f"{name} cannot be set here: {_NOT_VARIED[name]}")
        if name == "config" and not value:
            raise UserError("config is empty")
        if inner and (name not in NESTED_KEYS or len(inner) > 1):
            raise UserError(f"{key}: only scenes and architecture have keys of their own, one level deep")
        settings.append({"base" if name == "config" else name: {inner[0]: value} if inner else value})
    return merge(settings, NESTED_KEYS, REPLACES)


def _checked(recipe: Any, values: Values, path: Path) -> tuple[Values, RunConfig]:
    """Validate a cell's settings. Returns them with paths resolved from `path`, and the whole config."""
    if recipe is None:
        raise UserError(f"there is no `recipe`; choose from {', '.join(RECIPES)}")
    look_up("recipe", str(recipe), RECIPES)
    module = importlib.import_module(f"recipes.{recipe}")
    values = file_settings(values, path, module.Config)
    if (beside := path.parent / str(values.get("base"))).is_file():
        values["base"] = str(beside.resolve())
    config = resolve_config(recipe, module.Config, values)
    if isinstance(config, SceneConfig):
        config, _ = with_scenes(config, config.task)
    return values, config


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return re.sub(r"[^\w.+-]+", "_", text).strip("_.")[-60:]
