"""A sweep's file, as the runs that it stands for."""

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

from data_gen.tasks.task import parse_counts
from pointing.config import FORMAT_VERSION, Settings, Values, check_version, checked, with_bases
from pointing.errors import UserError, look_up
from recipes.arguments import PRESETS, file_values, overlay, resolve
from recipes.commands import RECIPES
from recipes.scenes import SceneSettings, with_scenes

SWEEPS = PRESETS / "sweeps"
MAX_CELLS = 1000
DATA_FOLDER = "data"

_PLAIN_NAME = r"\w[\w .,=+-]{0,99}"
_NOT_VARIED = {"seed": "list it under `seeds`", "output_dir": "--out sets it", "dry_run": "use --dry-run"}


def _data_command(text: str) -> str:
    if shlex.split(text)[:1] not in (["import"], ["generate"]) or "--out" in text:
        raise ValueError("a dataset is made by `import ...` or `generate ...`, with no --out")
    return text


def _as_list(value: Any) -> Any:
    """`1, 2` without brackets is one text to YAML, and `3` is one value."""
    return (
        [part.strip() for part in value.split(",")]
        if isinstance(value, str)
        else value
        if isinstance(value, list)
        else [value]
    )


def _seeds(value: Any) -> Any:
    return parse_counts(value) if isinstance(value, str) else _as_list(value)


Name = Annotated[str, Field(coerce_numbers_to_str=True), StringConstraints(pattern=f"^{_PLAIN_NAME}$")]


class SweepFile(Settings):
    """A cell is one variant, at one point of the grid, with one seed."""

    format_version: int = FORMAT_VERSION
    recipe: str | None = None
    settings: Values = Field(default_factory=dict)
    """What every cell shares. `config` names the preset or the file that the rest is laid over."""
    variants: dict[Name, Values | None] = Field(default_factory=dict)
    """Each may also have its own `recipe`, and a `panel` of the figure."""
    grid: dict[str, Annotated[list[Any], BeforeValidator(_as_list), Field(min_length=1)]] = Field(default_factory=dict)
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
    needs_launcher: bool

    @property
    def path(self) -> str:
        """Of its run, inside the sweep's folder."""
        return f"{self.condition}/seed-{self.seed}"


def read_sweep(path: Path) -> SweepFile:
    values = with_bases({"base": str(path)}, SWEEPS)
    values.pop("base", None)
    check_version(values.get("format_version", FORMAT_VERSION), path)
    sweep = checked(SweepFile, values, path)
    if len(sweep.seeds) * max(1, len(sweep.variants)) * math.prod(map(len, sweep.grid.values())) > MAX_CELLS:
        raise UserError(f"{path} has more than the limit of {MAX_CELLS} cells")
    return sweep


def plan(sweep: SweepFile, path: Path, folder: Path) -> list[Cell]:
    """Every cell, checked as its recipe would check it. All conditions get one seed before any gets the next."""
    points = [dict(zip(sweep.grid, point, strict=True)) for point in itertools.product(*sweep.grid.values())]
    cells = []
    for seed, (variant, own), point in itertools.product(sweep.seeds, (sweep.variants or {"": {}}).items(), points):
        parts = [variant] * bool(variant) + [f"{key}={_short(value)}" for key, value in point.items()]
        condition, own = ",".join(parts) or "all", dict(own or {})
        try:
            recipe, panel = own.pop("recipe", sweep.recipe), own.pop("panel", None)
            values = _merged([sweep.settings, own, point]) | {"seed": seed}
            for key in ("dataset", "ood_dataset"):
                if str(values.get(key)) in sweep.datasets:
                    values[key] = str((folder / DATA_FOLDER / str(values[key])).resolve())
            cells.append(Cell(condition, panel and str(panel), str(recipe), seed, *_checked(recipe, values, path)))
        except UserError as error:
            raise UserError(f"{path}, {condition}: {str(error).removeprefix(f'{path}: ')}") from None
    # Some file systems ignore letter case.
    [(name, times)] = Counter(cell.path.lower() for cell in cells).most_common(1)
    if times > 1 or any(cell.condition.lower() == DATA_FOLDER for cell in cells):
        raise UserError(f"{path}: two cells would share the folder {name if times > 1 else DATA_FOLDER}")
    return cells


def _merged(layers: list[Values]) -> Values:
    """A key such as `scenes.gradient` sets one value inside a mapping."""
    merged: Values = {}
    for key, value in itertools.chain.from_iterable(layer.items() for layer in layers):
        name, *inner = key.split(".")
        name = name.replace("-", "_")
        if name in _NOT_VARIED:
            raise UserError(f"{name} cannot be set here: {_NOT_VARIED[name]}")
        if inner and (name not in ("scenes", "architecture") or len(inner) > 1):
            raise UserError(f"{key}: only scenes and architecture have keys of their own, one level deep")
        merged = overlay(merged, {"base" if name == "config" else name: {inner[0]: value} if inner else value})
    return merged


def _checked(recipe: Any, values: Values, path: Path) -> tuple[Values, bool]:
    """The values with their files found from `path`, and whether they use DeepSpeed."""
    if recipe is None:
        raise UserError(f"there is no `recipe`; choose from {', '.join(RECIPES)}")
    look_up("recipe", str(recipe), RECIPES)
    settings = importlib.import_module(f"recipes.{recipe}").Settings
    values = file_values(values, path, settings)
    if (beside := path.parent / str(values.get("base"))).is_file():
        values["base"] = str(beside.resolve())
    config = resolve(recipe, settings, values)
    if isinstance(config.run, SceneSettings):
        with_scenes(config)
    return values, bool(config["deepspeed"])


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return re.sub(r"[^\w.+-]+", "_", text).strip("_.")[-60:]
