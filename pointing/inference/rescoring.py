"""Parsing and scoring saved replies again: Pointing's own `predictions.jsonl`, or another tool's ids and texts."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pointing.atomic import atomic_output, refuse_existing
from pointing.console import note
from pointing.dataset import Dataset
from pointing.errors import UserError
from pointing.example import Example
from pointing.plugins import is_plugin
from pointing.reports.conditions import Condition
from pointing.reports.page import write_report
from pointing.runs.results import PREDICTIONS_NAME, REPORT_NAME, RESULTS_NAME, Results
from pointing.runs.scoring import ModelReplies, write_results
from pointing.text_files import read_lines
from pointing.traces import Canvas, TraceFormat, trace_format
from pointing.traces.reply import Reply, parse_reply

Line = dict[str, Any]


def rescore(path: Path, dataset: Dataset, folder: Path, trace: str | None, radius: float | None) -> None:
    """Write an evaluation's folder from the replies in `path`.

    Args:
        path: JSON Lines with `id` and `text`, or a folder that holds a `predictions.jsonl`.
        dataset: The examples that the ids belong to.
        folder: A new folder.
        trace: The format of the replies. If the file has two models, it applies to the one of its mode.
        radius: A point matches an object within this many pixels of its centre.
    """
    refuse_existing(folder)
    path = path / PREDICTIONS_NAME if path.is_dir() else path
    by_mode = _lines_by_mode(path)
    examples, rows = _find_examples(dataset, {name for lines in by_mode.values() for name in lines}, path)
    is_ours = None not in by_mode and (path.parent / RESULTS_NAME).is_file()
    earlier = Results.load(path.parent) if is_ours else None
    if earlier and earlier.evaluation["dataset"] != dataset.card.content_hash:
        note(f"the replies were made on other data than {dataset.folder}, and are matched to it by id")
    models = []
    for mode, lines in by_mode.items():
        description = (earlier.models.get(mode or "") if earlier else None) or {"name": path.name, "prompt": ""}
        saved = description.get("trace")
        name = trace if trace and (len(by_mode) == 1 or trace_format(trace).mode == mode) else None
        if name is None and saved and is_plugin(saved):
            raise UserError(f"the replies are in the format of {saved}: add --trace with the path of that file")
        name = name or saved or ("direct" if mode == "direct" else "numbered")
        text_format, as_saved = trace_format(name), Path(name).name == saved
        if text_format.frame == "resized_pixels" and not as_saved:
            raise UserError(f"{name} points are in pixels of the model's resized image, whose size is not in {path}")
        replies = {key: _reparse(line, examples[key], text_format, as_saved) for key, line in lines.items()}
        description = description | {"trace": Path(name).name}
        models.append(ModelReplies(text_format, description, earlier.seed if earlier else None, replies))
    with path.open("rb") as file:
        source = {"replies": hashlib.file_digest(file, "sha256").hexdigest()}
    evaluation: dict[str, Any] = {
        "dataset": dataset.card.content_hash,
        "rows": rows,
        "models": {model.format.mode: source | {"trace": model.description["trace"]} for model in models},
    } | ({"radius": radius} if radius else {})
    with atomic_output(folder) as draft:
        draft.mkdir()
        write_results(draft, dataset, evaluation, models)
        write_report([Condition(folder.name, [Results.load(draft)])], draft / REPORT_NAME)
        Results.load(draft).save(as_if_in=folder)
    note(f"report: {folder / REPORT_NAME}")


def _lines_by_mode(path: Path) -> dict[str | None, dict[str, Line]]:
    """The lines of each mode by id. Another tool's lines have the mode None."""
    by_mode: defaultdict[str | None, dict[str, Line]] = defaultdict(dict)
    for where, line in _json_lines(path):
        if not isinstance(line.get("id"), str | int) or not isinstance(line.get("text", 0), str | None):
            raise UserError(f"{where} needs an `id` and a `text`, and has {', '.join(line) or 'nothing'}")
        lines, name = by_mode[line.get("mode") if "format_version" in line else None], str(line["id"])
        if name in lines:
            raise UserError(f"{where} is a second reply to {name}")
        if line["text"] is not None:
            lines[name] = line
    if not any(by_mode.values()):
        raise UserError(f"{path} holds no replies")
    return by_mode


def _json_lines(path: Path) -> Iterator[tuple[str, Line]]:
    for number, text in read_lines(path).items():
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            line = None
        if not isinstance(line, dict):
            raise UserError(f"{path}, line {number} is not a JSON object; each line must hold one reply")
        yield f"{path}, line {number}", {key.lower(): value for key, value in line.items()} | line


def _find_examples(dataset: Dataset, ids: set[str], path: Path) -> tuple[dict[str, Example], dict[str, int]]:
    """The examples with these ids, and for each split that has some, its number of examples up to the last of them."""
    examples, rows = {}, {}
    for split in dataset.splits:
        for number, example in enumerate(dataset.examples(split, images=False), 1):
            if example.id in ids:
                examples[example.id], rows[split] = example, number
        if 0 < rows.get(split, 0) < dataset.rows(split):
            note(f"the replies end at example {rows[split]} of the {dataset.rows(split)} in {split}")
    if unknown := sorted(ids - examples.keys()):
        sample = next(dataset.examples(dataset.splits[-1], 1, images=False)).id
        raise UserError(
            f"{len(unknown)} ids of {path} are not in {dataset.folder}, such as {unknown[0]!r:.60}; "
            f"its ids look like {sample!r}"
        )
    return examples, rows


def _reparse(line: Line, example: Example, text_format: TraceFormat, as_saved: bool) -> Reply:
    truncated = line.get("status") == "truncated" or line.get("finish_reason") == "length"
    reply = parse_reply(line["text"].strip(), truncated, text_format, Canvas.of(example.size))
    if not as_saved:
        return reply
    # The saved points know what the text does not: the image's resizing, their confidence, and their tiles.
    saved = Reply.from_json(line)
    agrees = (saved.status, saved.answer, len(saved.points)) == (reply.status, reply.answer, len(reply.points))
    return saved if agrees or saved.failed_tiles or text_format.frame == "resized_pixels" else reply
