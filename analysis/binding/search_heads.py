"""Which heads decide where the model points? (Equation 6 and Figure 3.)"""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from scipy import stats
from transformers import DynamicCache

from analysis.binding.centroids import CentroidErrors
from analysis.binding.points import Share, SpokenPoint, image_attention, traces_of, transplant
from analysis.taps import Rows, Tap
from analysis.transcripts import Head, Transcript, answer_without, reread
from pointing.console import progress
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer
from pointing.scoring import score_split

_LEAST_SCENES = 4


def search_heads(
    pointer: Pointer,
    examples: Sequence[Example],
    *,
    pairs: PositiveInt = 2,
    image_share: Share = "donor",
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05,
    top_k: PositiveInt | None = None,
    random_sets: PositiveInt = 5,
    seed: NonNegativeInt = 0,
) -> dict[str, Any]:
    """Mediation scores by layer and head, from `pairs` of points a trace, tested over images.

    Half of the images find the heads. On the other half, the `top_k` (by default a tenth of all) are ablated, and
    so are `random_sets` of as many others.
    """
    images = list(dict.fromkeys(example.image_id for example in examples))
    if len(images) < _LEAST_SCENES:
        raise UserError(f"search-heads needs {_LEAST_SCENES} images or more: half to find heads, and half to ablate on")
    held_out, rng, tap = set(images[len(images) // 2 :]), np.random.default_rng(seed), Tap(pointer)
    heads = list(itertools.product(range(tap.layers), range(tap.heads)))
    if (top_k := top_k or math.ceil(len(heads) / 10)) > len(heads) / 2:
        raise UserError(f"top_k is {top_k}, but the model has {len(heads)} heads, and as many again are the control")

    traces = traces_of(pointer, [example for example in examples if example.image_id not in held_out], least=2)
    errors, by_image = CentroidErrors(), dict[str, list[np.ndarray]]()
    for transcript, points in progress(traces, "patch attention", unit="scenes"):
        cache = DynamicCache()
        attention = image_attention(transcript, [at for point in points for at in point.coordinate_tokens], cache)
        errors.add(transcript, points, attention)
        choices = [(a, b) for a, b in itertools.permutations(points, 2) if (a.x, a.y) != (b.x, b.y)]
        for a, b in (choices[at] for at in rng.permutation(len(choices))[:pairs]):
            scores = mediation_scores(transcript, a, b, attention, cache, image_share)
            by_image.setdefault(transcript.example.image_id, []).append(scores)

    results, scores = errors.summary(), np.stack([np.mean(own, axis=0) for own in by_image.values()])
    for entry in results["layers"]:
        entry |= significance(scores[:, entry["layer"], -1], alpha / tap.layers)
    for entry in results["heads"]:
        entry |= significance(scores[:, entry["layer"], entry["head"]], alpha / len(heads))
    ranked = sorted(heads, key=lambda head: -scores[:, head[0], head[1]].mean())
    others = [[ranked[top_k + at] for at in rng.permutation(len(heads) - top_k)[:top_k]] for _ in range(random_sets)]
    sets: list[tuple[str, list[Head]]] = [("none", []), ("top", ranked[:top_k]), *(("random", own) for own in others)]
    scenes = [example for example in examples if example.image_id in held_out]
    ablation = [_ablate(pointer, scenes, *pair) for pair in progress(sets, "ablate heads", unit="sets")]
    peak = int(scores[:, :, -1].mean(0).argmax())
    return {"traces": len(traces), "alpha": alpha, "peak_layer": peak} | results | {"ablation": ablation}


def mediation_scores(
    transcript: Transcript,
    a: SpokenPoint,
    b: SpokenPoint,
    attention: dict[int, torch.Tensor],
    cache: DynamicCache,
    share: Share,
) -> np.ndarray:
    """(layers, heads + 1): Equation 6 when point `a` gets the image attention of `b`, with all heads at once last.

    The score is how far the patch moves the logit of b's token above a's, at the first token in which they differ.
    """
    aligned = _until_they_differ(transcript.ids, a, b)
    (first, _), (own, other) = aligned[0], aligned[-1]
    donors = {mine - 1: attention[theirs] for mine, theirs in aligned}
    layers, heads, _ = donors[own - 1].shape
    # A row for each patch, and a last one with none: which (layer, head) it patches.
    patched = torch.zeros(layers * (heads + 1) + 1, layers, heads, dtype=torch.bool)
    for layer in range(layers):
        patched[layer * (heads + 1) :][: heads + 1, layer] = torch.cat([torch.eye(heads), torch.ones(1, heads)]).bool()

    def preference(batch: torch.Tensor) -> torch.Tensor:
        def edit(weights: torch.Tensor, rows: Rows) -> torch.Tensor:
            donor = torch.stack([donors[position][rows.layer] for position in rows.positions.tolist()])
            moved = transplant(weights, donor, transcript.image_tokens, share)
            return torch.where(batch[rows.examples, rows.layer, :, None].to(weights.device), moved, weights)

        with Tap(transcript.pointer) as tap:
            tap.edit("attention", edit, batch.any(0).any(1).nonzero()[:, 0].tolist(), [list(donors)] * len(batch))
            logits = reread(transcript, cache, first - 1, own, len(batch), transcript.ids[[own, other]].tolist())
        return logits[:, 1] - logits[:, 0]

    preferences = torch.cat([preference(batch) for batch in patched.split(transcript.pointer.backend.batch_size)])
    return (preferences[:-1] - preferences[-1]).reshape(layers, heads + 1).numpy()


def significance(scores: np.ndarray, level: float) -> dict[str, Any]:
    """The mean of the images' scores, and a one-sided t-test that it is above 0."""
    test = above_zero(scores)
    return {"mediation": float(scores.mean()), **test, "significant": test["p_value"] < level}


def _until_they_differ(ids: np.ndarray, a: SpokenPoint, b: SpokenPoint) -> list[tuple[int, int]]:
    """The two points' coordinate tokens side by side, up to and with the first pair that differs."""
    aligned = []
    for own, other in ((a.x_tokens, b.x_tokens), (a.y_tokens, b.y_tokens)):
        # Where one number is the start of the other, as 12 is of 125, they differ in the token that follows it.
        for offset in range(min(len(own), len(other)) + (len(own) != len(other))):
            aligned.append((own[0] + offset, other[0] + offset))
            if ids[own[0] + offset] != ids[other[0] + offset]:
                return aligned
    return aligned


def _ablate(pointer: Pointer, examples: Sequence[Example], name: str, heads: list[Head]) -> dict[str, Any]:
    replies = answer_without(pointer, examples, heads)
    scores = score_split(zip(examples, replies, strict=True), pointer.format)
    measures = {measure: scores[measure] for measure in ("n", "accuracy", "f1", "malformed", "truncated")}
    return {"ablated": name, "heads": [list(head) for head in sorted(heads)]} | measures


def above_zero(scores: np.ndarray) -> dict[str, float]:
    """The standard `error` of the mean, and the `p_value` of a one-sided t-test that it is above 0."""
    error = float(stats.sem(scores)) if len(scores) > 1 else 0.0
    return {"error": error, "p_value": float(stats.t.sf(scores.mean() / error, len(scores) - 1)) if error else 1.0}
