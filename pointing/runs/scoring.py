"""From the replies of one or more models to `predictions.jsonl` and `results.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointing.atomic import atomic_output
from pointing.console import note
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.runs.results import PREDICTIONS_NAME, Results, prediction_line
from pointing.scoring.baseline import Baselines, default_baselines, score_baselines
from pointing.scoring.matching import HitRule
from pointing.scoring.metrics import score_split, with_verdict
from pointing.traces import TraceFormat
from pointing.traces.reply import COUNTED_BY, FAILED, MISSING, Reply


@dataclass(frozen=True)
class ModelReplies:
    """One model's replies by example id, and its `description` for `Results.models`."""

    format: TraceFormat
    description: dict[str, Any]
    seed: int | None
    replies: Mapping[str, Reply]


def write_results(
    folder: Path,
    dataset: Dataset,
    evaluation: dict[str, Any],
    models: Sequence[ModelReplies],
    baselines: Baselines | None = None,
) -> None:
    """Score the examples that `evaluation` lists. One with no reply is wrong."""
    rule, entries = HitRule.for_dataset(dataset, evaluation.get("radius")), []
    scored = {split: list(dataset.examples(split, rows, images=False)) for split, rows in evaluation["rows"].items()}
    with atomic_output(folder / PREDICTIONS_NAME) as draft, draft.open("w", encoding="utf-8") as file:
        for model in models:
            mode = model.format.mode
            if all(reply.status in MISSING for reply in model.replies.values()):
                raise UserError(
                    f"the {mode} model has no reply to any of the {sum(map(len, scored.values()))} examples"
                )
            for split, examples in scored.items():
                answered = [
                    (row, with_verdict(row, model.replies.get(row.id, FAILED), model.format)) for row in examples
                ]
                file.writelines(prediction_line(mode, split, *pair) for pair in answered)
                entry: dict[str, Any] = {"task": answered[0][0].task, "mode": mode, "split": split, "seed": model.seed}
                sources = (reply.counted_by for _, reply in answered if reply.counted_by in COUNTED_BY)
                entry["counted_by"] = next(sources, "stated total")
                entries.append(entry | score_split(answered, model.format, rule))
                if tiles := sum(reply.failed_tiles for _, reply in answered):
                    note(f"{mode}, {split}: {tiles} tiles were malformed or truncated, and had no vote")
    described = {model.format.mode: model.description for model in models}
    baseline_entries = score_baselines(baselines or default_baselines(dataset), scored)
    Results(
        folder, dataset.folder, evaluation, described, entries, baseline_entries, rule, not dataset.is_generated
    ).save()
