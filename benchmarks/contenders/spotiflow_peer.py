"""spotiflow, trained for a given time on one label, and run by its own Python.

It cannot import from this project, whose dependencies it does not share.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import numpy as np
from PIL import Image
from spotiflow.model import Spotiflow, SpotiflowModelConfig

_LEAST_PEAK = 0.05
_VALIDATION_PHOTOS = 4
"""Its own validation only decides which weights are kept, and there is one epoch."""


class TimeLimit(pl.Callback):
    """Ends training on time, with the learning rate falling to zero over the second half, as the other models' does."""

    def __init__(self, seconds: float, rate: float) -> None:
        self.seconds, self.rate, self.steps, self.start = seconds, rate, 0, 0.0

    def on_train_start(self, *arguments: Any) -> None:
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, *arguments: Any) -> None:
        self.steps += 1
        left = 1 - (time.perf_counter() - self.start) / self.seconds
        trainer.should_stop = left <= 0
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = self.rate * min(1, max(0, 2 * left))


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    settings = job["settings"]

    def read(name: str) -> np.ndarray:
        # Its crops are no larger than its smallest image.
        pixels = np.asarray(Image.open(folder / name), np.float32) / 255
        missing = np.maximum(0, settings["crop_size"] - np.array(pixels.shape[:2]))
        return np.pad(pixels, ((0, missing[0]), (0, missing[1]), (0, 0)), constant_values=0.5)

    images = list(map(read, job["train"]))
    spots = [np.array(points, np.float32).reshape(-1, 2)[:, ::-1] - 0.5 for points in job["train"].values()]
    pl.seed_everything(job["seed"])
    model = Spotiflow(SpotiflowModelConfig(in_channels=3, sigma=settings["sigma"], initial_fmaps=settings["width"]))
    limit = TimeLimit(job["seconds"], settings["lr"])
    training = {key: settings[key] for key in ("crop_size", "batch_size", "lr")}
    model.fit(
        images,
        spots,
        images[:_VALIDATION_PHOTOS],
        spots[:_VALIDATION_PHOTOS],
        save_dir=str(folder / "model"),
        train_config=training | {"num_epochs": 1, "num_train_samples": 10**7, "lr_reduce_patience": 0},
        device="cpu",
        callbacks=[limit],
        deterministic=False,
        normalizer=None,
    )
    found = {}
    for name in job["asked"]:
        points, details = model.predict(
            read(name), _LEAST_PEAK, min_distance=job["min_distance"], normalizer=None, verbose=False, device="cpu"
        )
        found[name] = np.column_stack([points[:, ::-1] + 0.5, details.prob]).tolist()
    (folder / "found.json").write_text(json.dumps({"steps": limit.steps, "points": found}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
