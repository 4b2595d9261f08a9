"""Attention over packed sequences, in which no example attends to another.

A packed row is a series of blocks, each of `count` sequences of one `length`. A block is a plain batch once it is
reshaped, so it runs through PyTorch's own kernels with no mask, on any device. On a GPU, in half precision, the whole
row is one call of its variable-length kernel instead.
"""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from pointing.console import note
from pointing.models.private_api import sdpa_attention_forward, sdpa_mask

BLOCK_ATTENTION = "pointing_blocks"

# cuDNN's kernel builds a new plan for every new shape, and nearly every block and decoding step has one. With a mask,
# its backward pass can also return NaN on an H100.
_ANY_SHAPE_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Blocks:
    """The layout of a packed row. It is not a list, whose length `torch.compile` would specialise on."""

    shapes: Sequence[tuple[int, int]]
    """(count, length) of each block, in order."""
    _boundaries: dict[torch.device, torch.Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, lengths: Iterable[int]) -> "Blocks":
        """The layout of sequences of these lengths, without padding."""
        return cls([(len(list(run)), length) for length, run in itertools.groupby(lengths)])

    def boundaries(self, device: torch.device) -> torch.Tensor:
        """Where each sequence starts and the last one ends. It is copied to the device once for all layers."""
        if device not in self._boundaries:
            lengths = (length for count, length in self.shapes for _ in range(count))
            edges = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
            pinned = edges.pin_memory() if device.type == "cuda" else edges
            self._boundaries[device] = pinned.to(device, non_blocking=True)
        return self._boundaries[device]


@dataclass
class AttentionProbe:
    """Passed to a model as `attention_probe`, it receives the queries and the keys of one decoder layer."""

    layer: int
    queries: torch.Tensor = field(init=False)
    keys: torch.Tensor = field(init=False)
    """Both are (batch, heads, tokens, width), after the rotary step."""
    scale: float = field(init=False)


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
    attention_probe: AttentionProbe | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """(1, heads, tokens, width) in, (1, tokens, heads, width) out. With no blocks it is transformers' own SDPA.

    No patch of the vision tower attends to those that `hidden_patches` marks.
    """
    if attention_probe and module.is_causal and module.layer_idx == attention_probe.layer:
        attention_probe.queries, attention_probe.keys, attention_probe.scale = query, key, kwargs["scaling"]
    blocks = text_blocks if module.is_causal else vision_blocks
    with sdpa_kernel(_ANY_SHAPE_KERNELS) if query.is_cuda else nullcontext():
        if blocks is None:
            return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
        scale, dropout = kwargs.get("scaling"), kwargs.get("dropout", 0.0)
        hidden = None if module.is_causal else hidden_patches
        if hidden is None and not dropout and uses_varlen(value.device, value.dtype, value.shape[-1]):
            return _attend_varlen(query, key, value, blocks, module.is_causal, scale), None
        options = {"is_causal": module.is_causal, "dropout_p": dropout, "scale": scale}
        return _attend_by_block(query, key, value, blocks, hidden, **options), None


def uses_varlen(device: torch.device, dtype: torch.dtype, width: int) -> bool:
    return device.type == "cuda" and dtype != torch.float32 and varlen_works(device, dtype, width)


@cache
def varlen_works(device: torch.device, dtype: torch.dtype, width: int) -> bool:
    """Whether the variable-length kernel agrees with the blocks. It needs a recent GPU and a recent PyTorch."""
    blocks, generator = Blocks.of([5, 5, 3]), torch.Generator().manual_seed(0)
    query, key, value = (torch.randn(1, heads, 13, width, generator=generator).to(device, dtype) for heads in (4, 2, 2))
    try:
        for is_causal in (False, True):
            expected = _attend_by_block(query, key, value, blocks, None, is_causal=is_causal, scale=0.1)
            found = _attend_varlen(query, key, value, blocks, is_causal, 0.1)
            torch.testing.assert_close(found, expected, rtol=0.05, atol=0.05)
    except (ImportError, TypeError, RuntimeError, AssertionError) as error:
        note(f"attention runs block by block, as the variable-length kernel failed: {str(error).splitlines()[0]}")
        return False
    return True


def _attend_varlen(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, blocks: Blocks, is_causal: bool, scale: float | None
) -> torch.Tensor:
    from torch.nn.attention.varlen import varlen_attn  # Not in every supported version.

    # Under autocast, the rotary step leaves the queries and keys in float32.
    q, k, v = (tensor[0].transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    edges, longest = blocks.boundaries(value.device), max(length for _, length in blocks.shapes)
    # Both windows keep to FlashAttention. With (-1, -1), PyTorch 2.14 on an H100 runs its forward pass and then cuDNN's
    # backward pass, because only the forward pass looks at `enable_gqa`.
    window = (-1, 0) if is_causal else (longest, longest)
    output: Any = varlen_attn(q, k, v, edges, edges, longest, longest, scale=scale, window_size=window, enable_gqa=True)
    return output.unsqueeze(0)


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
    outputs, options = [], options | {"enable_gqa": query.shape[1] != key.shape[1]}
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
