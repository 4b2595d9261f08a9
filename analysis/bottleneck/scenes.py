"""Boards and strings that suit a model, and the regimes that their counts fall in."""

from collections.abc import Sequence
from typing import Any

from data_gen.tasks import load_task
from data_gen.tasks.boards import Boards
from pointing.console import warn
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer

REGIMES = ("id", "ve", "fe")
"""In distribution, visual extrapolation (counts trained only in text), and full extrapolation."""

_CELLS = (32, 28, 64, 56)


def boards_and_strings(pointer: Pointer, rows: int, seed: int) -> list[Example]:
    """`rows` of each, spread evenly over the counts: the model's own kind, or else the paper's second study's."""
    source = pointer.info.training_data.source if pointer.info else {}
    if source.get("task") == "comparison":
        raise UserError(f"{pointer.model} compares counts, and this analysis needs a model that states them")
    settings = source["scenes"] if source.get("task") == "boards" else _second_study(pointer)
    counts = sorted({count for split in settings["splits"].values() for count in split["counts"]})
    counts = counts if rows >= len(counts) else [counts[at * len(counts) // rows] for at in range(rows)]
    splits = {"analysis_boards": {"counts": counts}, "analysis_strings": {"counts": counts, "text": True}}
    task = load_task("boards", settings | {"base": None, "splits": splits})
    return [task.sample(seed, split, index) for split in splits for index in range(rows)]


def limits(pointer: Pointer, examples: Sequence[Example], id_up_to: int | None) -> tuple[int, int]:
    """The greatest count in distribution, and the greatest in visual extrapolation.

    A model that Pointing did not train has no known limit, so the lower half of the counts stands in.
    """
    most = max(example.count for example in examples)
    data = pointer.info.training_data if pointer.info else None
    first = id_up_to if id_up_to is not None else data.max_count if data else most // 2
    return first, max(first, data.text_counts[1] if data and data.text_counts else most)


def regime(count: int, limits: tuple[int, int]) -> str:
    return REGIMES[sum(count > limit for limit in limits)]


def counted(examples: Sequence[Example]) -> dict[str, list[Example]]:
    """The questions about a number, as `vision` and `text`. A kind with none is left out."""
    rows = [example for example in examples if not example.is_search]
    if not rows:
        raise UserError("this analysis needs questions about a number, and these are answered True or False")
    kinds = {"vision": [row for row in rows if row.image], "text": [row for row in rows if not row.image]}
    return {name: own for name, own in kinds.items() if own}


def _second_study(pointer: Pointer) -> dict[str, Any]:
    task = load_task("boards", "qwen3-vl")
    assert isinstance(task, Boards)
    cells, boxes = task.board + 2 * task.margin, pointer.chat.family.token_boxes
    fitting = [cell for cell in _CELLS if len(boxes((cells * cell, cells * cell))) == cells**2]
    if not fitting:
        warn(f"no size of stone fills exactly one image token of {pointer.model}, so a probe may count a stone twice")
    return task.model_dump(mode="json") | {"cell": (fitting or _CELLS)[0]}
