"""`pointing generate` and `pointing import`."""

from collections import Counter
from pathlib import Path
from typing import Any

from data_gen.generation import generate_dataset
from data_gen.importers import IMPORTERS, import_dataset
from data_gen.tasks import TASKS, load_task
from pointing.checkpoint import checkpoints_of, read_info
from pointing.console import align
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.flags import CommandParser, positive


def generate(argv: list[str]) -> None:
    parser = CommandParser("generate", "Draw a synthetic dataset.", "counting --config paper --out data/paper")
    parser.add_argument("task", choices=TASKS, metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    scenes = parser.add_mutually_exclusive_group()
    scenes.add_argument("--config", default="tiny", metavar="NAME|FILE.yaml", help="a preset or a file (default: tiny)")
    scenes.add_argument("--like", metavar="MODEL", help="the scenes that a checkpoint or run was trained on")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
    parser.add_argument("--split", metavar="NAME", help="only this split, which may be a new one")
    parser.add_argument("--counts", metavar="11-15", help="the split's numbers of objects")
    parser.add_argument("--per-count", type=positive, metavar="N", help="scenes for each count")
    parser.add_argument(
        "--workers", type=positive, default=1, metavar="N", help="processes; they do not change the data"
    )
    flags = parser.read(argv)

    task = load_task(flags.task, _scenes_of(flags.like, flags.task) if flags.like else flags.config)
    if flags.counts and not flags.split:
        raise UserError("--counts needs --split, such as --split test_ood")
    if flags.split and flags.split not in task.splits and not flags.counts:
        raise UserError(f"{flags.split} is a new split, so it needs --counts; the config has {', '.join(task.splits)}")
    settings = task.model_dump(mode="json")
    changes = {name: value for name in ("counts", "per_count") if (value := getattr(flags, name))}
    splits = {
        name: settings["splits"].get(name, {}) | changes for name in ([flags.split] if flags.split else task.splits)
    }
    task = load_task(flags.task, settings | {"splits": splits})
    print(_summary(generate_dataset(task, flags.out, flags.seed, flags.workers)))


def import_(argv: list[str]) -> None:
    parser = CommandParser("import", "Turn labelled photos into a dataset.", "BCCD --out data/cells")
    parser.add_argument("path", type=Path, metavar="PATH", help="the annotations: a folder or one file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--format", metavar="F", help=f"{', '.join(IMPORTERS)} (default: recognised from the path)")
    parser.add_argument("--images", type=Path, metavar="DIR", help="the images, if they are not beside the annotations")
    parser.add_argument("--label", action="append", default=[], metavar="L", help="keep only this label; repeatable")
    flags = parser.read(argv)

    dataset = import_dataset(flags.path, flags.out, flags.format, flags.images, flags.label)
    objects: Counter[str] = Counter()
    for split in dataset.splits:
        for example in dataset.examples(split, images=False):
            objects[example.query] += example.count
    print(_summary(dataset), end="\n\n")
    print(align([["label", "objects"], *([label, str(count)] for label, count in objects.most_common())]))


def _scenes_of(model: str, task: str) -> dict[str, Any]:
    info = read_info(next(iter(checkpoints_of(model)), model))
    if info is None:
        raise UserError(f"{model} is not a checkpoint or run that Pointing trained")
    if info.training_data.source.get("task") != task:
        raise UserError(f"{model} was not trained on generated {task} scenes")
    return info.training_data.source["scenes"]


def _summary(dataset: Dataset) -> str:
    rows = [["split", "images", "rows", "counts"]]
    for name, split in dataset.card.splits.items():
        rows.append([name, str(split.images), str(split.rows), f"{split.min_count}-{split.max_count}"])
    return align(rows)
