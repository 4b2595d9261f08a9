"""Attention over packed sequences, in which no example attends to another.

A packed row is a series of blocks, each of `count` sequences of one `length`. A block is a plain batch once it is
reshaped, so it runs through PyTorch's own kernels with no mask, on any device.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from pointing.models.private_api import sdpa_attention_forward, sdpa_mask

BLOCK_ATTENTION = "pointing_blocks"

# cuDNN's kernel builds a new plan for every new shape, and nearly every block and decoding step has one.
_ANY_SHAPE_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Blocks = list[tuple[int, int]]
"""(count, length) of each block, in order."""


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
    sizes = [count * length for count, length in blocks]
    pieces = [tensor.squeeze(0).transpose(0, 1).split(sizes) for tensor in (query, key, value)]
    outputs = []
    masks = [None] * len(blocks) if hidden is None else (~hidden).split(sizes)
    for shape, mask, *tensors in zip(blocks, masks, *pieces, strict=True):
        q, k, v = (tensor.unflatten(0, shape).transpose(1, 2) for tensor in tensors)
        output = scaled_dot_product_attention(
            q, k, v, None if mask is None else mask.view(shape[0], 1, 1, -1), **options
        )
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).unsqueeze(0)


AttentionInterface.register(BLOCK_ATTENTION, block_attention)
# Without a mask function of the same name, transformers drops the padding mask of an ordinary batch.
AttentionMaskInterface.register(BLOCK_ATTENTION, sdpa_mask)
