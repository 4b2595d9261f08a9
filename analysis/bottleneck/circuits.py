"""Do counting in images and counting in text need the same attention heads? (3.4.2 and Figure 6.)"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt
from scipy import stats

from analysis.bottleneck.scenes import counted, limits
from analysis.taps import Tap
from analysis.transcripts import Head, answer_without
from pointing.console import progress
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer


def circuits(
    pointer: Pointer,
    examples: Sequence[Example],
    *,
    keep: Annotated[float, Field(gt=0, le=1)] = 0.95,
    id_up_to: NonNegativeInt | None = None,
) -> dict[str, Any]:
    """Each modality's critical heads on in-distribution counts: those that greedy pruning cannot drop.

    A head is dropped if the accuracy stays at `keep` times the whole model's, or above.
    """
    limit, tap = limits(pointer, examples, id_up_to)[0], Tap(pointer)
    kinds = counted([example for example in examples if example.count <= limit] or examples)
    if len(kinds) < 2:
        raise UserError("circuits needs both images and text to count in; leave out --dataset or --split")
    heads = list(itertools.product(range(tap.layers), range(tap.heads)))

    def accuracy(rows: list[Example], dropped: list[Head]) -> float:
        replies = answer_without(pointer, rows, dropped, in_question=True)
        return sum(reply.is_correct(row.answer) for row, reply in zip(rows, replies, strict=True)) / len(rows)

    pruned = {name: prune(heads, partial(accuracy, rows), keep) for name, rows in kinds.items()}
    vision, text = ({(it["layer"], it["head"]) for it in own["heads"] if it["critical"]} for own in pruned.values())
    modalities = [{"modality": name, "n": len(kinds[name]), **own} for name, own in pruned.items()]
    return {"modalities": modalities} | overlap(vision, text, len(heads))


def prune(heads: Sequence[Head], accuracy: Callable[[list[Head]], float], keep: float) -> dict[str, Any]:
    """From the last layer down. A head's `loss` is the accuracy lost by dropping it after those already dropped."""
    whole = current = accuracy([])
    dropped: list[Head] = []
    entries = []
    for head in progress(sorted(heads, reverse=True), "prune heads", unit="heads"):
        without = accuracy([*dropped, head])
        entries.append(
            {"layer": head[0], "head": head[1], "loss": current - without, "critical": without < keep * whole}
        )
        if without >= keep * whole:
            dropped, current = [*dropped, head], without
    return {"accuracy": whole, "pruned_accuracy": current, "heads": entries[::-1]}


def overlap(first: set[Head], second: set[Head], heads: int) -> dict[str, Any]:
    """The heads in both sets, beside random sets of the same sizes. `p_value` is their chance of sharing so few."""
    shared = len(first & second)
    return {
        "shared": shared,
        "jaccard": shared / len(first | second) if first | second else None,
        "shared_by_chance": len(first) * len(second) / heads,
        "p_value": float(stats.hypergeom.cdf(shared, heads, len(first), len(second))),
    }
