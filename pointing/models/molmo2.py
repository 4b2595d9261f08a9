"""Molmo 2: one square view of the whole image, and then overlapping crops joined into one finer grid."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import ProcessorMixin

from pointing.errors import UserError
from pointing.example import Size
from pointing.models.family import Family, cell_boxes
from pointing.models.private_api import compute_crop_geometry


class Molmo2(Family):
    name = "Molmo 2"
    default_trace = "molmo2"
    # Image tokens attend to each other in both directions.
    packs = False
    takes_system_prompt = False
    # Its checkpoints fuse the attention projections, and are split by the shapes of parameters that ZeRO-3 has emptied.
    loads_sharded = False

    def limit_pixels(self, max_pixels: int) -> None:
        images = self.processor.image_processor
        view = images.size.height * images.size.width
        if max_pixels < 2 * view:
            raise UserError(
                f"max_pixels is {max_pixels}, but {self.name} sees at least the whole image and one crop, "
                f"{2 * view} pixels in all"
            )
        images.max_crops = min(images.max_crops, max_pixels // view - 1)

    def image_text(self, size: Size) -> str:
        grid, _ = self.processor.image_processor.get_image_grid_and_crops(size[1], size[0])
        return self.processor.replace_image_token({"image_grids": [grid]}, 0)

    def token_boxes(self, size: Size) -> np.ndarray:
        images = self.processor.image_processor
        crop, patch, (pool_rows, pool_columns) = images.size.height, images.patch_size, images.pooling_size
        fine = compute_crop_geometry(size[1], size[0], images.max_crops, images.overlap_margins, crop, patch)[2:]
        views = [
            cell_boxes(size[0] * _edges(width // patch, pool_columns), size[1] * _edges(height // patch, pool_rows))
            for height, width in ((crop, crop), fine)
        ]
        return np.concatenate(views)

    def chat_text(self, messages: list[dict[str, Any]], add_generation_prompt: bool) -> str:
        # The processor adds the BOS to any text that lacks it.
        bos = self.tokenizer.bos_token or self.tokenizer.eos_token
        return bos + super().chat_text(messages, add_generation_prompt).removeprefix(bos)

    @property
    def verbatim_processor(self) -> Callable[..., Any]:
        return functools.partial(ProcessorMixin.__call__, self.processor)

    def fit_vocabulary(self, model: Any) -> None:
        # The head has no rows for the image tokens, which new tokens come after. They get rows that never win.
        head = model.get_output_embeddings().weight
        known, mean = len(head), head.mean(0)
        super().fit_vocabulary(model)
        model.config.text_config.additional_vocab_size = 0
        model.get_output_embeddings().weight.data[known:] = mean

    def token_inputs(self, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"mm_token_type_ids": torch.tensor(self.processor.create_mm_token_type_ids(input_ids))}


def _edges(patches: int, pool: int) -> np.ndarray:
    """Where pooling windows meet along one side, from 0 to 1. Those at the ends may overhang, and so cover less."""
    overhang = -patches % pool
    return np.clip((np.arange(0, patches + overhang + 1, pool) - overhang // 2) / patches, 0, 1)
