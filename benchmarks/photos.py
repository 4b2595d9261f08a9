"""A finished compact run beside detectors that get the same data and training time.

The heat-map detector also has the run's tower, scales and views. Use the machine and the threads that the run had:

  python -m benchmarks.photos runs/pears
  python -m benchmarks.photos runs/trees --radius 10 --peers heat-map spotiflow
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from benchmarks.contenders import spotiflow_job
from benchmarks.contenders.heat_map import HeatMapDetector
from pointing import Dataset, Example, Point, Pointer, Reply, UserError
from pointing.cli import run_command
from pointing.config import read_json
from pointing.console import format_table, progress
from pointing.dataset.reading import VALIDATION_SPLIT
from pointing.inference.pointer import group_by_image
from pointing.inference.tiles import Tiling
from pointing.runs.checkpoint import LOG_NAME
from pointing.runs.folder import CONFIG_NAME
from pointing.runs.results import PREDICTIONS_NAME, Results, read_predictions
from pointing.scoring.matching import HitRule
from pointing.scoring.threshold import choose_threshold
from pointing.training.preparation import prepare
from pointing.training.scratch.data import ScratchData
from recipes.arguments import read_arguments
from recipes.real_count import Config

PEERS = "heat-map", "spotiflow"
SPOTIFLOW_PYTHON = Path(".venv-spotiflow/bin/python")

Predictions = Sequence[tuple[Example, Sequence[Point]]]


def compare(
    run: Path,
    split: str,
    radius: float | None,
    seconds: float | None,
    peers: Sequence[str] = PEERS[:1],
    spotiflow_python: Path = SPOTIFLOW_PYTHON,
) -> str:
    """The table of every model's scores on `split`. With `seconds` of 0 it has the run's alone."""
    results, pointer = Results.load(run), Pointer(run / "point")
    dataset, tiling, crops = results.open_dataset(), pointer.tiling, pointer.crops
    if dataset is None or tiling is None or crops is None or split not in results.evaluation["rows"]:
        raise UserError(f"{run} must be a compact run that was tested on {split}, with its dataset still in place")
    if "spotiflow" in peers and not spotiflow_python.exists():
        raise UserError(f"there is no {spotiflow_python}; docs/photos.md says how to install spotiflow")
    lines = (line for line in read_predictions(run / PREDICTIONS_NAME) if line["mode"] == "point")
    replies = {line["id"]: Reply.from_json(line) for line in lines}
    rows = list(dataset.examples(split, results.evaluation["rows"][split], images=seconds != 0))
    log = read_json(run / "point" / LOG_NAME)[-1]
    seconds = log["train_runtime"] if seconds is None else seconds
    config = read_arguments("real_count", None, Config, ["--config", str(run / CONFIG_NAME)])
    models = {f"pointing, {log['step']} steps": [(row, replies[row.id].points) for row in rows]}
    validation = list(dataset.examples(VALIDATION_SPLIT)) if seconds else []
    for peer in peers if seconds else ():
        asked, seed = validation + rows, config.trl.seed
        if peer == "spotiflow":
            training = list(dataset.examples("train", config.data.train_limit))
            steps, found = spotiflow_job.detect(spotiflow_python, training, crops.object_sizes, asked, seconds, seed)
        else:
            steps, found = _heat_map(config, dataset, tiling, asked, seconds)
        held_out, rule = _by_label([(row, found[row.id]) for row in validation]), HitRule.for_dataset(dataset)
        thresholds = {label: choose_threshold(pairs, rule) for label, pairs in held_out.items()}
        models[f"{peer}, {steps} steps"] = [
            (row, tuple(it for it in found[row.id] if (it.confidence or 0) >= thresholds[row.query])) for row in rows
        ]
    table = [["model", "label", "F1", "precision", "recall", "count error"]]
    for name, predictions in models.items():
        scores = {label: strict_scores(pairs, radius) for label, pairs in _by_label(predictions).items()}
        scores |= {"mean": np.mean(list(scores.values()), axis=0)} if len(scores) > 1 else {}
        table += [[name, label, *(f"{score:.3f}" for score in values)] for label, values in scores.items()]
    return f"{split}, after {log['train_runtime']:.0f} seconds of training\n{format_table(table, words=2)}"


def strict_scores(predictions: Predictions, radius: float | None) -> np.ndarray:
    """F1, precision, recall and mean absolute count error. A hit is within half of the box's mean side, or `radius`."""
    predictions = [(row, tuple(it for it in points if row.is_labelled_at(it.x, it.y))) for row, points in predictions]
    hits = 0
    for example, points in predictions:
        objects = example.objects or ()
        if radius is None and not all(item.box for item in objects):
            raise UserError("these objects have no boxes, so give --radius")
        reach = [radius or np.ptp(np.reshape(item.box or (), (2, 2)), axis=0).mean() / 2 for item in objects]
        predicted, true = (np.array([(item.x, item.y) for item in group]).reshape(-1, 2) for group in (points, objects))
        near = np.linalg.norm(predicted[:, None] - true, axis=-1) <= reach
        hits += near[linear_sum_assignment(near, maximize=True)].sum()
    found, counts = np.array([(len(points), example.count) for example, points in predictions]).T
    shares = hits / np.maximum([(found.sum() + counts.sum()) / 2, found.sum(), counts.sum()], 1)
    return np.array([*shares, np.abs(found - counts).mean()])


def _heat_map(
    config: Config, dataset: Dataset, tiling: Tiling, asked: Sequence[Example], seconds: float
) -> tuple[int, dict[str, tuple[Point, ...]]]:
    """Its steps, and the points of each row by its id, with no threshold."""
    with tempfile.TemporaryDirectory() as folder:
        prepare(prepared := ScratchData(config, dataset, Path(folder, "prepared")))
        torch.manual_seed(config.trl.seed)
        detector = HeatMapDetector(prepared)
        steps = detector.fit(seconds)
        prepared.close()
    found: dict[str, tuple[Point, ...]] = {}
    for photo in progress(group_by_image((row.id, row) for row in asked), "detect", unit="photos"):
        assert photo.image
        points = detector.predict(photo.image, tiling)
        found |= {question.key: points[question.label] for question in photo.questions}
    return steps, found


def _by_label(predictions: Predictions) -> dict[str, Predictions]:
    by_label = defaultdict(list)
    for example, points in predictions:
        by_label[example.query].append((example, points))
    return dict(by_label)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.photos", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, help="the folder of a `real_count` run with the compact model")
    parser.add_argument("--split", default="test")
    parser.add_argument("--radius", type=float, help="pixels within which a point hits (default: from each box)")
    parser.add_argument("--seconds", type=float, help="each detector's training time (default: the run's; 0: skip)")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS[:1], help="default: heat-map")
    parser.add_argument("--spotiflow-python", type=Path, default=SPOTIFLOW_PYTHON, help="default: %(default)s")
    flags = parser.parse_args(argv)
    print(compare(flags.run, flags.split, flags.radius, flags.seconds, flags.peers, flags.spotiflow_python))


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
