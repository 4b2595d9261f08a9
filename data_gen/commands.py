"""The `pointing generate` command."""

from pathlib import Path
from typing import Any

from data_gen.generation import generate_dataset
from data_gen.tasks import TASKS, load_task, task_class
from pointing.cli.flags import CommandParser, positive
from pointing.dataset.reading import format_split_table
from pointing.errors import UserError
from pointing.runs.checkpoint import read_info, resolve_checkpoint


def generate(argv: list[str]) -> None:
    parser = CommandParser("generate", "Generate a synthetic dataset.", "counting --config paper --out data/paper")
    parser.add_argument("task", metavar="TASK", help=f"{', '.join(TASKS)}, or your own FILE.py")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="output folder, which must be new")
    scenes = parser.add_mutually_exclusive_group()
    scenes.add_argument("--config", metavar="NAME|FILE.yaml", help="preset name or YAML file (default: tiny)")
    scenes.add_argument(
        "--like", metavar="MODEL", help="use the scene settings that a checkpoint or run was trained on"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="random seed (default: 0)")
    parser.add_argument("--split", metavar="NAME", help="generate only this split, which may be a new one")
    parser.add_argument("--counts", metavar="11-15", help="object counts of the split (for search, target counts)")
    parser.add_argument("--per-count", type=positive, metavar="N", help="number of scenes per count")
    parser.add_argument(
        "--workers", type=positive, default=1, metavar="N", help="number of worker processes; does not affect the data"
    )
    flags = parser.read(argv)

    config = _training_scene_settings(flags.like, task_class(flags.task).name) if flags.like else flags.config
    task = load_task(flags.task, config)
    if flags.counts and not flags.split:
        raise UserError("--counts needs --split, such as --split test_ood")
    if flags.split and flags.split not in task.splits and not flags.counts:
        raise UserError(f"{flags.split} is a new split, so it needs --counts; the config has {', '.join(task.splits)}")
    settings = task.model_dump(mode="json")
    overrides = {name: value for name in ("counts", "per_count") if (value := getattr(flags, name))}
    split_names = [flags.split] if flags.split else list(task.splits)
    splits = {name: settings["splits"].get(name, {}) | overrides for name in split_names}
    task = load_task(flags.task, settings | {"splits": splits})
    print(format_split_table(generate_dataset(task, flags.out, flags.seed, workers=flags.workers)))


def _training_scene_settings(model: str, task: str) -> dict[str, Any]:
    """Return the settings of the generated scenes that a checkpoint or run was trained on."""
    info = read_info(resolve_checkpoint(model))
    if info is None:
        raise UserError(f"{model} is not a checkpoint or run that Pointing trained")
    if info.training_data.source.get("task") != task:
        raise UserError(f"{model} was not trained on generated {task} scenes")
    return info.training_data.source["scenes"]
