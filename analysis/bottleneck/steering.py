"""Are the probed stones what the model counts? Hide k of them, and see if the answer falls by k (D.1.1, Figure 11)."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt

from analysis.bottleneck import probes
from analysis.bottleneck.scenes import limits
from analysis.taps import Rows, Tap
from analysis.transcripts import Transcript, answer
from pointing.console import progress
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer

_MOST_AT_ONCE = 16


def steering(
    pointer: Pointer,
    examples: Sequence[Example],
    *,
    most_hidden: PositiveInt = 5,
    pca: PositiveInt | None = None,
    id_up_to: NonNegativeInt | None = None,
    seed: NonNegativeInt = 0,
) -> dict[str, Any]:
    """For each k, how often the answer is the count less k, on in-distribution boards that the probe never saw.

    The control hides k tokens with nothing on them, after which the answer should stay.
    """
    (limit, _), rng = limits(pointer, examples, id_up_to), np.random.default_rng(seed)
    fit, others = probes.split_boards(examples, limit)
    patches, labels = probes.sample_patches(partial(probes.token_features, pointer), fit, rng)
    probe = probes.fit_probe(patches[probes.TOWER], labels, pca)
    boards, kinds = [], {"stones": list[list[int]](), "empty": list[list[int]]()}
    for row, features in probes.token_features(pointer, [row for row in others if row.count <= limit]):
        stones = probe.predict(features[probes.TOWER])
        chosen = {"stones": stones, "empty": ~stones & _bare(row)}
        if min(own.sum() for own in chosen.values()) >= most_hidden:
            boards.append(row.example)
            for name, own in chosen.items():
                kinds[name].append(rng.permutation(row.image_tokens.numpy()[own]).tolist())
    if not boards:
        raise UserError(f"no board has {most_hidden} probed stones and as many empty patches: lower most_hidden")

    # Hiding edits the attention of every query, so here memory does grow with the square of the length.
    pointer = copy.copy(pointer)
    pointer.backend = copy.copy(pointer.backend)
    pointer.backend.batch_size = min(pointer.backend.batch_size, _MOST_AT_ONCE)

    def outcome(name: str, k: int) -> dict[str, Any]:
        with hiding(pointer, [own[:k] for own in kinds[name]]):
            replies = answer(pointer, boards, None)
        changes = [row.number - row.example.count for row in replies if row.number is not None]
        return {
            "lower_by_k": changes.count(-k) / len(boards),
            "unchanged": changes.count(0) / len(boards),
            "mean_change": float(np.mean(changes)) if changes else None,
        }

    steps = progress(range(most_hidden + 1), "hide tokens", unit="sizes")
    return {
        "boards": len(boards),
        "hidden_in_encoder": pointer.chat.family.batches_vision,
        "by_k": [{"k": k} | {name: outcome(name, k) for name in kinds} for k in steps],
    }


def _bare(transcript: Transcript) -> np.ndarray:
    """(image tokens,): those nearer to wood than to a white or a black stone, by the blue in their middle."""
    pixels = probes.pixel_features(transcript).reshape(len(transcript.boxes), probes.PIXEL_SIDE, probes.PIXEL_SIDE, 3)
    return np.abs(pixels[:, 2:-2, 2:-2, 2].mean((1, 2)) - 0.5) < 0.3


@contextmanager
def hiding(pointer: Pointer, positions: Sequence[Sequence[int]]) -> Iterator[None]:
    """While the model answers, nothing attends to each example's image tokens at these `positions`.

    They are hidden in the decoder and, if the family `batches_vision`, in the tower too.
    """
    family, network = pointer.chat.family, pointer.network

    def marked(examples: Sequence[int], tokens: int) -> torch.Tensor:
        mask = torch.zeros(len(examples), tokens, dtype=torch.bool)
        for row, example in enumerate(examples):
            mask[row, list(positions[example])] = True
        return mask.to(pointer.backend.device)

    def in_decoder(weights: torch.Tensor, rows: Rows) -> torch.Tensor:
        examples, inverse = rows.examples.unique(return_inverse=True)
        seen = weights.masked_fill(marked(examples.tolist(), weights.shape[-1])[inverse, None], 0)
        return seen / seen.sum(-1, keepdim=True).clamp(min=1e-30)

    def in_tower(backbone: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        ids = kwargs["input_ids"]
        tokens = marked([row[0] for row in kwargs["cache"].rows], ids.shape[1])[ids == family.image_token_id]
        return args, kwargs | {"hidden_patches": tokens.repeat_interleave(len(kwargs["pixel_values"]) // len(tokens))}

    with Tap(pointer) as tap, ExitStack() as stack:
        tap.edit("attention", in_decoder)
        if family.batches_vision:
            stack.enter_context(network.base_model.register_forward_pre_hook(in_tower, with_kwargs=True))
        yield
