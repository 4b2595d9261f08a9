"""Circuits: do counting in images and counting in text need the same heads? (Section 3.4.2 and Figure 6.)"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt
from scipy import stats

from analysis.bottleneck.scenes import group_by_modality, regime_limits
from analysis.taps import Tap
from analysis.transcripts import Head, generate_with_ablation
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
    """Find the attention heads that counting needs in each modality, by greedy pruning on in-distribution counts.

    Args:
        pointer: A model that states counts.
        examples: Counting examples, including both images and text.
        keep: A head is pruned if the accuracy without it is at least this fraction of the full model's accuracy.
        id_up_to: The largest in-distribution count. The default is the model's training limit or, for a model that
            Pointing did not train, half of the largest count in `examples`.

    Returns:
        A dict whose `modalities` list all `heads` and whether each is `critical`. `shared`, `jaccard`,
        `shared_by_chance` and `p_value` describe the overlap of the two critical sets.

    Example:
        >>> results = analysis.circuits(pointer, analysis.scenes_for("circuits", pointer))
        >>> results["shared"], results["shared_by_chance"]
    """
    limit, _ = regime_limits(pointer, examples, id_up_to)
    tap = Tap(pointer)
    by_modality = group_by_modality([example for example in examples if example.count <= limit] or examples)
    if len(by_modality) < 2:
        raise UserError("circuits needs both images and text to count in; leave out --dataset or --split")
    heads = list(itertools.product(range(tap.layers), range(tap.heads)))

    def accuracy(group: list[Example], dropped: list[Head]) -> float:
        replies = generate_with_ablation(pointer, group, dropped, include_prompt=True)
        correct = sum(reply.is_correct(example.answer) for example, reply in zip(group, replies, strict=True))
        return correct / len(group)

    modalities: list[dict[str, Any]] = [
        {"modality": modality, "n": len(group)} | prune_heads(heads, partial(accuracy, group), keep)
        for modality, group in by_modality.items()
    ]
    vision_heads, text_heads = (
        {(head["layer"], head["head"]) for head in entry["heads"] if head["critical"]} for entry in modalities
    )
    return {"modalities": modalities} | head_overlap(vision_heads, text_heads, len(heads))


def prune_heads(heads: Sequence[Head], accuracy: Callable[[list[Head]], float], keep: float) -> dict[str, Any]:
    """Prune heads greedily, starting from the last layer.

    A head's `loss` is the accuracy lost by ablating it in addition to the heads that are already pruned.
    """
    baseline = current = accuracy([])
    dropped: list[Head] = []
    entries = []
    for head in progress(sorted(heads, reverse=True), "prune heads", unit="heads"):
        ablated = accuracy([*dropped, head])
        critical = ablated < keep * baseline
        entries.append({"layer": head[0], "head": head[1], "loss": current - ablated, "critical": critical})
        if not critical:
            dropped, current = [*dropped, head], ablated
    return {"accuracy": baseline, "pruned_accuracy": current, "heads": entries[::-1]}


def head_overlap(first: set[Head], second: set[Head], num_heads: int) -> dict[str, Any]:
    """Compare the overlap of two sets of heads with that of random sets of the same sizes.

    `p_value` is the probability that random sets share this many heads or fewer.
    """
    shared = len(first & second)
    return {
        "shared": shared,
        "jaccard": shared / len(first | second) if first | second else None,
        "shared_by_chance": len(first) * len(second) / num_heads,
        "p_value": float(stats.hypergeom.cdf(shared, num_heads, len(first), len(second))),
    }
