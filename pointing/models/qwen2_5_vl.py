"""Qwen2.5-VL: Qwen2-VL's tokens and positions, with a tower whose layers mostly attend within windows."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from PIL import Image

from pointing.models.attention import Blocks
from pointing.models.private_api import get_vision_window_index
from pointing.models.qwen2_vl import Qwen2VL


class Qwen25VL(Qwen2VL):
    name = "Qwen2.5-VL"
    default_trace = "qwen2.5-vl"
    batches_vision = False
    # The merger takes patches in window order, which features alone do not say how to undo.
    caches_tower = False

    def blocks_name(self, layer: int) -> str:
        return "vision_blocks" if layer in self.config.vision_config.fullatt_block_indexes else "window_blocks"

    def fast_image_inputs(self, images: Sequence[Image.Image]) -> dict[str, Any]:
        inputs, vision = super().fast_image_inputs(images), self.config.vision_config
        orders, lengths, tokens = [], [], 0
        for grid in inputs["image_grid_thw"].tolist():
            order, windows = _windows(tuple(grid), vision.spatial_merge_size, vision.window_size, vision.patch_size)
            orders.append(order + tokens)
            lengths += windows
            tokens += len(order)
        return inputs | {
            "image_window_index": torch.cat(orders),
            "image_cu_window_seqlens": inputs["image_cu_seqlens"],
            "window_blocks": Blocks.of(lengths),
        }


@lru_cache(maxsize=64)
def _windows(grid: tuple[int, ...], merge: int, window_size: int, patch_size: int) -> tuple[torch.Tensor, list[int]]:
    """An image's tokens window by window, and the patches in each window.

    The windows are sorted by size, so an image has at most four blocks: its whole windows, two edges and a corner.
    """
    order, boundaries = get_vision_window_index(torch.tensor([grid]), merge, window_size, patch_size)
    windows = sorted(order.split((boundaries.diff() // merge**2).tolist()), key=len)
    return torch.cat(windows), [len(window) * merge**2 for window in windows]
