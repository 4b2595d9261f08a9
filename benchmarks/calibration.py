"""How often a finished run's intervals cover the truth, and which photos it marks for review.

python -m benchmarks.calibration runs/cells --others data/pears data/trees
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from pointing import Dataset, UserError
from pointing.cli import run_command
from pointing.console import format_table
from pointing.inference.pointer import group_by_image
from pointing.runs.checkpoint import read_info
from pointing.runs.results import PREDICTIONS_NAME, Results, read_predictions
from pointing.scoring.intervals import CountErrors, CountSum

FOLDER_PHOTOS = 8
"""The datasets have no folders, so each run of this many consecutive photos stands for one."""
ENLARGEMENT = 2.5
BLUR = 2
"""The Gaussian's standard deviation in pixels of the model's input, which is a tenth of an object."""


def measure(run: Path, split: str, others: Sequence[Path]) -> str:
    """A table of the intervals of each label, and one of the shares of photos that are marked."""
    info, dataset = read_info(run / "point"), Results.load(run).open_dataset()
    if not (info and info.crops and info.appearance and dataset):
        raise UserError(f"{run} must be a run that was trained on crops, with its dataset still in place")
    lines = [it for it in read_predictions(run / PREDICTIONS_NAME) if (it["mode"], it["split"]) == ("point", split)]
    intervals = [["label", "bias", "photos covered", "mean width", "folders covered", "whole split covered"]]
    for label, errors in (info.count_errors or {}).items():
        counts = np.array([(it["answer"] or 0, it["expected"]) for it in lines if it["label"] == label])
        intervals.append([label, *_interval_cells(errors, counts)])
    appearance, scale = info.appearance, info.crops.scale

    def marked(source: Dataset, change: Callable[[Image.Image], Image.Image] = lambda image: image) -> str:
        marks = [bool(appearance.difference(change(image), scale)) for image in _photos(source, split)]
        return f"{np.mean(marks):.0%} of {len(marks)}"

    reviews = [
        ["photos", "marked for review"],
        ["its own", marked(dataset)],
        ["blurred", marked(dataset, lambda image: image.filter(ImageFilter.GaussianBlur(BLUR / scale)))],
        ["enlarged", marked(dataset, lambda it: it.resize([round(ENLARGEMENT * side) for side in it.size]))],
        *([folder.name, marked(Dataset(folder))] for folder in others),
    ]
    return f"{format_table(intervals, words=1)}\n\n{format_table(reviews, words=1)}"


def _interval_cells(errors: CountErrors, counts: np.ndarray) -> list[str]:
    """`counts` is (photos, 2): each one's predicted and true count."""

    def covered(size: int) -> list[bool]:
        folders = [counts[start : start + size] for start in range(0, len(counts) - size + 1, size)]
        bounds = (errors.total_interval(reduce(CountSum.plus, it[:, 0].tolist(), CountSum())) for it in folders)
        return [low <= folder[:, 1].sum() <= high for folder, (low, high) in zip(folders, bounds, strict=True)]

    width = np.mean([np.ptp(errors.interval(count)) for count in counts[:, 0].tolist()])
    photos, folders, [whole] = map(covered, (1, FOLDER_PHOTOS, len(counts)))
    bias, share = np.mean(counts[:, 0] - counts[:, 1]), f"{sum(folders)} of {len(folders)}"
    return [f"{bias:+.2f}", f"{np.mean(photos):.1%}", f"{width:.1f}", share, "yes" if whole else "no"]


def _photos(dataset: Dataset, split: str) -> Iterator[Image.Image]:
    return (it.image for it in group_by_image(zip(itertools.count(), dataset.examples(split))) if it.image)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.calibration", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path, help="the folder of a `real_count` run")
    parser.add_argument("--split", default="test")
    parser.add_argument("--others", type=Path, nargs="*", default=[], help="datasets of other kinds of photo")
    flags = parser.parse_args(argv)
    print(measure(flags.run, flags.split, flags.others))


if __name__ == "__main__":
    run_command(main, sys.argv[1:])
