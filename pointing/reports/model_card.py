"""A checkpoint's `README.md`: what it was trained on, its results, and how to load it."""

import json
import re
from dataclasses import replace
from pathlib import Path

from pointing.atomic import write_text
from pointing.config import dump_yaml, read_json
from pointing.plugins import is_plugin
from pointing.prompts import QUESTION
from pointing.questions import COUNTING, SEARCH
from pointing.reports.conditions import Condition
from pointing.reports.table_files import as_markdown, escape_markdown
from pointing.runs.checkpoint import CheckpointInfo, read_info
from pointing.runs.results import Results

CARD_NAME = "README.md"
_MAX_LABELS = 20
_NOT_EVALUATED = "This checkpoint has not been evaluated."


def write_model_card(checkpoint: Path) -> None:
    write_text(checkpoint / CARD_NAME, model_card(checkpoint))


def add_results_to_card(checkpoint: Path, results: Results) -> None:
    """A card that someone has edited is left as it is."""
    path = checkpoint / CARD_NAME
    if not path.exists() or path.read_bytes().replace(b"\r\n", b"\n") == model_card(checkpoint).encode():
        write_text(path, model_card(checkpoint, results))


def model_card(checkpoint: Path, results: Results | None = None) -> str:
    """The card may be published, so it holds no local path and no training image."""
    info = read_info(checkpoint)
    assert info
    mode, has_images = "point" if info.frame else "direct", bool(info.training_data.sizes)
    hub_base = info.base_model if info.base_model and _is_hub_name(info.base_model) else None
    asks = _answers_questions(info, results)
    header = {
        "library_name": "peft" if (checkpoint / "adapter_config.json").is_file() else "transformers",
        "pipeline_tag": "image-text-to-text" if has_images else "text-generation",
        "tags": ["pointing", "visual-question-answering" if asks else "counting", "trl"],
    } | ({"base_model": hub_base} if hub_base else {})
    behaviour = "points at each object, in text, before it answers" if info.frame else "answers without pointing"
    return "\n\n".join(
        [
            f"---\n{dump_yaml(header)}---",
            f"# A model that {'points' if info.frame else 'answers directly'}",
            f"This model was trained with Pointing, and {behaviour}.",
            f"## Loading\n\n```python\n{_loading_example(info, asks)}\n```",
            f"## Training\n\n{_training_table(info, hub_base or _starting_point(checkpoint, info), asks)}",
            f"## Results\n\n{_results_table(results, mode) if results else _NOT_EVALUATED}\n",
        ]
    )


def loading_line(model: str) -> str:
    return f"model = {json.dumps(model)}" + ("  # this folder" if model == "." else "")


def _is_hub_name(model: str) -> bool:
    """The Hub refuses a card whose `base_model` is a path, such as `runs/demo/point`."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model)) and not Path(model).exists()


def _answers_questions(info: CheckpointInfo, results: Results | None) -> bool:
    """Whether the model's examples have questions of their own, and not a label to count or to search for."""
    kinds = {entry.get("question_type", COUNTING.name) for entry in (results.entries if results else ())}
    return not any(info.training_data.labels) or bool(kinds and not kinds & {COUNTING.name, SEARCH.name, "mixed"})


def _loading_example(info: CheckpointInfo, asks: bool) -> str:
    data, trace = info.training_data, f", trace={json.dumps(info.trace)}" if is_plugin(info.trace) else ""
    # Escaped, so that a label cannot close the code block.
    label = json.dumps(next(filter(None, data.labels), ""), ensure_ascii=False).replace("`", r"\x60")
    imports = "import pointing"
    use = ["print(pointer.prompt)"]
    if data.sizes:
        imports += "\nfrom PIL import Image"
        use = [
            f'image = Image.new("RGB", {data.sizes[0]}, "white")  # or the path of your own',
            "[reply] = pointer." + ('ask(image, "Your question")' if asks else f"predict(image, label={label})"),
            "print(reply.answer, reply.points)",
        ]
    return "\n".join([imports, "", loading_line("."), f"pointer = pointing.Pointer(model{trace})", *use])


def _starting_point(checkpoint: Path, info: CheckpointInfo) -> str:
    if info.base_model:
        return "a local checkpoint"
    config = checkpoint / "config.json"
    backbone = config.is_file() and read_json(config).get("vision_config", {}).get("backbone")
    return f"a pretrained {backbone} backbone, and otherwise random weights" if backbone else "random weights"


def _training_table(info: CheckpointInfo, started_from: str, asks: bool) -> str:
    data, source = info.training_data, info.training_data.source
    origin = f"generated {source.get('task')} scenes" if "scenes" in source else "labelled images"
    origin += f", imported from {source['format']}" if "format" in source else ""
    tiles = [f"{side:.0f}" for side in info.crops.tiles] if info.crops else []
    rows = {
        "started from": started_from,
        "data": f"{origin}: {data.rows:,} examples of {data.images:,} images",
        "counts": not asks and f"{data.min_count} to {data.max_count}",
        "labels": ", ".join(filter(None, data.labels[:_MAX_LABELS]))
        + (", ..." if len(data.labels) > _MAX_LABELS else ""),
        "trace format": info.trace,
        "prompt": "the question" if asks and QUESTION not in info.prompt else info.prompt or "(none)",
        "crops": tiles and f"{', '.join(tiles)} px of the original image, as are the tiles of a prediction",
        "sliding window": info.window and f"{info.window} points",
        "auxiliary training signals": ", ".join(info.aids),
        "GRPO rewards": ", ".join(info.rewards or ()),
        "seed": str(info.seed),
    }
    return "| | |\n|---|---|\n" + "\n".join(
        f"| {key} | {escape_markdown(text)} |" for key, text in rows.items() if text
    )


def _results_table(results: Results, mode: str) -> str:
    entries = [entry for entry in results.entries if entry["mode"] == mode]
    of_mode = replace(results, entries=entries, models={mode: results.models[mode]})
    return as_markdown([Condition("this run", [of_mode])]).rstrip()
