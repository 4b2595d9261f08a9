"""Small inputs, and ways to call the product, that several test files use."""

import json
import random
import signal
from contextlib import contextmanager

import pytest
from PIL import Image, ImageDraw

from pointing import Example, SceneObject
from pointing.cli import main
from pointing.images import encode_png

COMPACT = {"architecture": "{backbone: null}"}
"""The compact model with its small tower, which needs no download."""

_REGIMES = {"id": "0-3", "ve": "4-6", "fe": "7-8"}
TOY_SCENES = json.dumps(
    {
        "base": "tiny",
        "board": 3,
        "white_within": 2,
        "splits": {"train": {"counts": "0-3", "per_count": 1000}, "train_text": {"counts": "0-6", "text": True}}
        | {
            f"{kind}_{name}": {"counts": counts, "per_count": 5, "text": kind == "text"}
            for kind in ("text", "vision")
            for name, counts in _REGIMES.items()
        },
    }
)


def dotted(name, size=(112, 56), count=2, label="dots"):
    rng = random.Random(name)
    image = Image.new("RGB", size, "white")
    objects = []
    for _ in range(count):
        x, y = rng.randrange(5, size[0] - 5), rng.randrange(5, size[1] - 5)
        ImageDraw.Draw(image).circle((x, y), 4, fill="red")
        objects.append(SceneObject(x, y, label, (x - 4, y - 4, x + 4, y + 4)))
    return Example(name, name, encode_png(image), *size, "counting", label, count, tuple(objects))


def as_flags(**settings):
    words = []
    for name, value in settings.items():
        words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return words


def command(*words):
    main([str(word) for word in words])


def run_recipe(folder, recipe="point_count", **settings):
    command("run", recipe, *as_flags(output_dir=folder, use_cpu=True, **settings))


def refusal(capsys, call, *args, **kwargs):
    """The last line that a command prints as it ends with exit code 2."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        call(*args, **kwargs)
    assert stop.value.code == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith("error: ")
    return line


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def losses(checkpoint):
    return [entry["loss"] for entry in json.loads((checkpoint / "training_log.json").read_text()) if "loss" in entry]


def weights(checkpoint):
    from safetensors.torch import load_file

    [file] = checkpoint.glob("*model.safetensors")
    return load_file(file)


def prepared_for(folder, dataset, recipe="point_count", **settings):
    """The rows of `dataset`, prepared as the recipe would prepare them."""
    from pointing.training.data.assembly import with_dataset_prompts
    from pointing.training.preparation import PreparedData, TrainingSplit, prepare
    from recipes.arguments import read_arguments
    from recipes.point_count import Config

    settings = {"dataset": dataset.folder} | settings
    config = read_arguments(recipe, "", Config, as_flags(output_dir=folder, use_cpu=True, **settings))
    prepared = PreparedData(with_dataset_prompts(config, dataset), folder / "prepared", TrainingSplit(dataset))
    prepare(prepared)
    return prepared


def draws(*indices):
    """What the trainer hands to a collator for these examples in the first epoch."""
    return [{"index": index, "epoch": 0} for index in indices]


@contextmanager
def stopped_by_sigterm():
    """The run in this block gets SIGTERM during its first step, and so saves and exits."""
    from pointing.training.trainer import PointingTrainer

    step = PointingTrainer.training_step
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            PointingTrainer, "training_step", lambda *args: signal.raise_signal(signal.SIGTERM) or step(*args)
        )
        yield
