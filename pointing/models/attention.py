"""Attention over packed sequences, in which no example attends to another.

A packed row is a series of blocks, each of `count` sequences of one `length`. A block is a plain batch once it is
reshaped, so it runs through PyTorch's own kernels with no mask, on any device.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from pointing.models.private_api import sdpa_attention_forward, sdpa_mask

BLOCK_ATTENTION = "pointing_blocks"

# cuDNN's kernel builds a new plan for every new shape, and nearly every block and decoding step has one.
_ANY_SHAPE_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Blocks:
    """The layout of a packed row. It is not a list, whose length `torch.compile` would specialise on."""

    shapes: Sequence[tuple[int, int]]
    """(count, length) of each block, in order."""


# Compiling would start again for every new layout of blocks.
@torch.compiler.disable
def block_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    text_blocks: Blocks | None = None,
    vision_blocks: Blocks | None = None,
    hidden_patches: torch.Tensor | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """(1, heads, tokens, width) in, (1, tokens, heads, width) out. With no blocks it is transformers' own SDPA.

    No patch of the vision tower attends to those that `hidden_patches` marks.
    """
    blocks = text_blocks if module.is_causal else vision_blocks
    with sdpa_kernel(_ANY_SHAPE_KERNELS) if query.is_cuda else nullcontext():
        if blocks is None:
            return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
        options = {
            "is_causal": module.is_causal,
            "dropout_p": kwargs.get("dropout", 0.0),
            "scale": kwargs.get("scaling"),
        }
        options["enable_gqa"] = query.shape[1] != key.shape[1]
        return _attend_by_block(
            query, key, value, blocks, None if module.is_causal else hidden_patches, **options
        ), None


def _attend_by_block(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    blocks: Blocks,
    hidden: torch.Tensor | None,
    **options: Any,
) -> torch.Tensor:
    if query.is_cpu and torch.is_autocast_enabled("cpu"):
        # On a CPU, the backward pass of attention is several times slower in bfloat16 than in float32.
        with torch.autocast("cpu", enabled=False):
            return _attend_by_block(query.float(), key.float(), value.float(), blocks, hidden, **options)
    sizes = [count * length for count, length in blocks.shapes]
    pieces = [tensor.squeeze(0).transpose(0, 1).split(sizes) for tensor in (query, key, value)]
    outputs = []
    masks = [None] * len(sizes) if hidden is None else (~hidden).split(sizes)
    for shape, mask, *tensors in zip(blocks.shapes, masks, *pieces, strict=True):
        q, k, v = (tensor.unflatten(0, shape).transpose(1, 2) for tensor in tensors)
        output = scaled_dot_product_attention(
            q, k, v, None if mask is None else mask.view(shape[0], 1, 1, -1), **options
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).unsqueeze(0)


AttentionInterface.register(BLOCK_ATTENTION, block_attention)
# Without a mask function of the same name, transformers drops the padding mask of an ordinary batch.
AttentionMaskInterface.register(BLOCK_ATTENTION, sdpa_mask)
