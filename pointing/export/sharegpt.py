"""ShareGPT JSON beside image files, as LLaMA-Factory and ms-swift read it."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from pointing.atomic import write_json
from pointing.errors import UserError
from pointing.export.turns import Turn

FOLDER = "sharegpt"

LLAMA_FACTORY_MAX_PIXELS = 768 * 768
"""By default, LLaMA-Factory scales a larger image down before the model's processor sees it."""

_PLACEHOLDER = re.compile("<(image|video|audio|bbox|ref-object|cot-process|start-image)>")


def write_split(folder: Path, split: str, turns: Iterable[Turn]) -> None:
    (folder / FOLDER / "images").mkdir(parents=True, exist_ok=True)
    with (folder / FOLDER / f"{split}.json").open("w", encoding="utf-8") as file:
        for index, turn in enumerate(turns):
            file.write((",\n" if index else "[\n") + json.dumps(_record(folder / FOLDER, turn), ensure_ascii=False))
        file.write("\n]\n")


def write_index(folder: Path, splits: Sequence[str]) -> None:
    """LLaMA-Factory finds a dataset by its name in this file."""
    entry = {"formatting": "sharegpt", "columns": {"messages": "conversations", "images": "images"}}
    index = {split: {"file_name": f"{split}.json"} | entry for split in splits}
    write_json(folder / FOLDER / "dataset_info.json", index)


def _record(folder: Path, turn: Turn) -> dict[str, Any]:
    if placeholder := _PLACEHOLDER.search(turn.prompt + turn.answer):
        raise UserError(f"row {turn.example.id} holds {placeholder[0]}, which LLaMA-Factory or ms-swift reserves")
    images = [] if turn.example.image is None else [_save_image(folder, turn.example.image)]
    return {
        "conversations": [
            {"from": "human", "value": "<image>" * len(images) + turn.prompt},
            {"from": "gpt", "value": turn.answer},
        ],
        "images": images,
    }


def _save_image(folder: Path, data: bytes) -> str:
    """Save an image under its hash, so that it is stored once and no example's id becomes a path."""
    # A phone's JPEG that carries a second picture is an MPO to Pillow.
    suffix = str(Image.open(io.BytesIO(data)).format).lower().replace("mpo", "jpeg")
    name = f"images/{hashlib.sha256(data).hexdigest()[:24]}.{suffix}"
    if not (folder / name).exists():
        (folder / name).write_bytes(data)
    return name
