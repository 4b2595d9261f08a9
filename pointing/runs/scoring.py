"""From the replies of one or more models to `predictions.jsonl` and `results.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointing.atomic import atomic_output
from pointing.console import note
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.example import Example
from pointing.runs.results import PREDICTIONS_NAME, Results, prediction_line
from pointing.scoring.baseline import Baselines, default_baselines, score_baselines
from pointing.scoring.matching import HitRule
from pointing.scoring.metrics import score_split, split_unanswered
from pointing.traces import TraceFormat
from pointing.traces.reply import COUNTED_BY, FAILED, Reply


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
    """Score the examples that `evaluation` lists. Those that are `failed` or `unreadable` are only counted."""
    rule, entries, unscored = HitRule.for_dataset(dataset, evaluation.get("radius")), [], []
    scored: dict[str, dict[str, Example]] = {}
    with atomic_output(folder / PREDICTIONS_NAME) as draft, draft.open("w", encoding="utf-8") as file:
        for model in models:
            mode = model.format.mode
            for split, rows in evaluation["rows"].items():
                examples = dataset.examples(split, rows, images=False)
                pairs = ((example, model.replies.get(example.id, FAILED)) for example in examples)
                answered, left_out = split_unanswered(pairs, model.format)
                if not answered:
                    unscored.append({"mode": mode, "split": split} | left_out)
                    continue
                scored.setdefault(split, {}).update((example.id, example) for example, _ in answered)
                file.writelines(prediction_line(mode, split, *pair) for pair in answered)
                entry: dict[str, Any] = {"task": answered[0][0].task, "mode": mode, "split": split, "seed": model.seed}
                sources = (reply.counted_by for _, reply in answered if reply.counted_by in COUNTED_BY)
                entry["counted_by"] = next(sources, "stated total")
                entries.append(entry | left_out | score_split(answered, model.format, rule))
                if tiles := sum(reply.failed_tiles for _, reply in answered):
                    note(f"{mode}, {split}: {tiles} tiles were malformed or truncated, and had no vote")
            if not any(entry["mode"] == mode for entry in entries):
                total = sum(evaluation["rows"].values())
                raise UserError(f"the {mode} model has no reply to any of the {total} examples")
    described = {model.format.mode: model.description for model in models}
    # A baseline is compared with the model, so it is scored on the same examples.
    baseline_entries = score_baselines(
        baselines or default_baselines(dataset), {split: by_id.values() for split, by_id in scored.items()}
    )
    photos = not dataset.is_generated
    Results(folder, dataset.folder, evaluation, described, entries, baseline_entries, rule, photos, unscored).save()
