"""The files that `spotiflow_peer.py` trains on and answers in. It has one class, so each label gets its own model."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pointing import Example, Point, UserError
from pointing.images import decode_image
from pointing.transforms import hide_unlabelled

SETTINGS = {"object_size": 7, "sigma": 1.0, "width": 16, "crop_size": 64, "batch_size": 4, "lr": 4e-3}
"""Photos are resized so that a label's typical object is `object_size` pixels wide. The rest are spotiflow's own."""


def detect(
    python: Path,
    training: Sequence[Example],
    sizes: Mapping[str, float],
    asked: Sequence[Example],
    seconds: float,
    seed: int,
) -> tuple[int, dict[str, tuple[Point, ...]]]:
    """The steps of all the models, which share `seconds`, and the points of each row in `asked`, by its id."""
    steps, found = 0, {row.id: tuple[Point, ...]() for row in asked}
    for label, size in sizes.items():
        with tempfile.TemporaryDirectory() as name:
            folder, scale = Path(name), SETTINGS["object_size"] / size
            train = {}
            for index, row in enumerate(row for row in training if row.query == label):
                factors = _save_resized(hide_unlabelled(row), scale, folder / f"train-{index}.png")
                train[f"train-{index}.png"] = [(factors * (item.x, item.y)).tolist() for item in row.objects or ()]
            rows = {f"{index}.png": row for index, row in enumerate(asked) if row.query == label}
            resized = {file: _save_resized(row, scale, folder / file) for file, row in rows.items()}
            job = {"settings": SETTINGS, "seconds": seconds / len(sizes), "seed": seed, "train": train}
            job |= {"asked": list(rows), "min_distance": round(SETTINGS["object_size"] / 3)}
            (folder / "job.json").write_text(json.dumps(job))
            command = [python.absolute(), Path(__file__).with_name("spotiflow_peer.py"), folder]
            if (ended := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise UserError(f"spotiflow failed: {ended.stderr[-2000:]}")
            result = json.loads((folder / "found.json").read_text())
        steps += result["steps"]
        for file, points in result["points"].items():
            across, down = resized[file]
            found[rows[file].id] = tuple(Point(x / across, y / down, confidence=peak) for x, y, peak in points)
    return steps, found


def _save_resized(row: Example, scale: float, path: Path) -> np.ndarray:
    """Returns the exact factor on each axis."""
    size = np.ceil(np.array(row.size) * scale).astype(int)
    decode_image(row.image or b"", row.id).resize(size.tolist()).save(path, compress_level=1)
    return size / row.size
