"""`predictions.jsonl` and `results.json`, as a run or an evaluation leaves them."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pointing.atomic import write_json
from pointing.config import FORMAT_VERSION, validate_as, read_versioned_json
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.example import Example
from pointing.traces.reply import Reply
from pointing.scoring.baseline import MEAN_COUNT
from pointing.scoring.matching import DEFAULT_RULE, HitRule

PREDICTIONS_NAME = "predictions.jsonl"
RESULTS_NAME = "results.json"
REPORT_NAME = "report.html"

MIN_ID_ACCURACY = 0.9


def prediction_line(mode: str, split: str, example: Example, reply: Reply) -> str:
    line = {
        "format_version": FORMAT_VERSION,
        "id": example.id,
        "mode": mode,
        "split": split,
        "label": example.query,
        "expected": example.answer,
    }
    return json.dumps(line | reply.to_json() | {"correct": reply.is_correct(example.answer)}) + "\n"


def read_predictions(path: Path) -> Iterator[dict[str, Any]]:
    """Whole lines only: the last one is cut short if its writer was killed."""
    with path.open(encoding="utf-8") as lines:
        yield from (json.loads(line) for line in lines if line.endswith("\n"))


@dataclass(frozen=True)
class Results:
    folder: Path
    dataset: Path
    evaluation: dict[str, Any]
    """What was tested and how. The same evaluation gives the same results."""
    models: dict[str, dict[str, Any]]
    """By mode: the trace, the prompt, the aids, the training counts and the loss curve, as far as they are known."""
    results: list[dict[str, Any]]
    """An entry for each mode and split."""
    baselines: list[dict[str, Any]] = field(default_factory=list)
    """Entries of the same kind, for answering without looking at the image."""
    hit_rule: HitRule = DEFAULT_RULE
    """How points were matched with objects. Results that do not record it used the default."""
    photos: bool = False
    """Whether the images are a user's own, and not generated scenes."""

    @property
    def seed(self) -> int | None:
        return self.results[0]["seed"]

    def open_dataset(self) -> Dataset | None:
        """None if it has been moved or changed since."""
        try:
            dataset = Dataset(self.dataset)
        except UserError:
            return None
        return dataset if dataset.card.content_hash == self.evaluation["dataset"] else None

    def underfit_result(self, mode: str) -> dict[str, Any] | None:
        """The model's entry for generated scenes like its training ones, if it is too poor to have learnt them.

        Its other splits then say nothing about generalisation.
        """
        own = (entry for entry in self.results if entry["mode"] == mode and self.models[mode].get("generated_data"))
        return next((entry for entry in own if entry["split"].endswith("_id") and entry["accuracy"] < MIN_ID_ACCURACY), None)

    def save(self) -> None:
        dataset = os.path.relpath(self.dataset.resolve(), self.folder.resolve())
        values: dict[str, Any] = {"results": self.results, "baselines": self.baselines, "dataset": dataset}
        values |= {
            "evaluation": self.evaluation,
            "models": self.models,
            "hit_rule": self.hit_rule.model_dump(),
            "photos": self.photos,
        }
        write_json(self.folder / RESULTS_NAME, {"format_version": FORMAT_VERSION} | values)

    @classmethod
    def load(cls, folder: Path) -> "Results":
        if not (folder / RESULTS_NAME).is_file():
            raise UserError(f"{folder} has no {RESULTS_NAME}: it is not a finished run or evaluation")
        values = read_versioned_json(folder / RESULTS_NAME)
        try:
            parts = values["evaluation"], values["models"], values["results"], values["baselines"]
            rule = validate_as(HitRule, values.get("hit_rule", {}), folder / RESULTS_NAME)
            photos = values.get("photos", any(entry["mode"] == MEAN_COUNT for entry in values["baselines"]))
            return cls(folder, folder / values["dataset"], *parts, rule, photos)
        except KeyError as key:
            raise UserError(f"{folder / RESULTS_NAME} is not from a run or an evaluation: it has no {key}") from None
