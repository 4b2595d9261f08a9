"""The vision tower's side of a tap: what its layers make of each image token, and hiding tokens from attention."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from analysis.taps.rows import Rows
from analysis.taps.tap import Tap
from pointing.inference.pointer import Pointer


@contextmanager
def recording_encoder(pointer: Pointer) -> Iterator[list[torch.Tensor]]:
    """After one pass through the tower, the list holds (image tokens of the batch, width) for each of its layers.

    It stays empty for a family whose patches cannot be matched with tokens.
    """
    family, states = pointer.chat.family, list[torch.Tensor]()

    def keep(layer: Any, args: Any, output: torch.Tensor) -> None:
        states.append(family.patches_to_tokens(output).float().cpu())

    with ExitStack() as stack:
        for layer in family.encoder_layers(pointer.network):
            stack.enter_context(layer.register_forward_hook(keep))
        yield states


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
