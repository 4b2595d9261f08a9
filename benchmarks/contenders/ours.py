"""Pointing. Its time includes what it does once: checking and tokenising every row, and caching vision features."""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import report
from pointing.dataset import Dataset
from pointing.training.fit import build_trainer
from pointing.training.preparation import Prepared, prepare
from recipes.arguments import read_arguments
from recipes.point_count import Settings


def prepare_job(argv: list[str], folder: Path) -> Prepared:
    config = read_arguments("point_count", None, Settings, argv)
    prepare(config, Dataset(config.run.dataset), folder)
    return Prepared(config, folder)


def main(folder: Path) -> None:
    argv = json.loads((folder / "job.json").read_text())["argv"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        start = time.perf_counter()
        trainer = build_trainer(prepare_job(argv, Path(scratch, "prepared")), "point", Path(scratch))
        ready = time.perf_counter()
        loss = trainer.train().training_loss
        report(seconds=time.perf_counter() - start, preparation=ready - start, **{"mean loss": round(loss, 3)})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
