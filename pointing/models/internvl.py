"""InternVL (the `-hf` checkpoints): square tiles of the image and then, if there are several, one view of it all."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from pointing.errors import UserError
from pointing.example import Size
from pointing.models.family import Family, grid_boxes
from pointing.models.private_api import get_optimal_tiled_canvas


class InternVL(Family):
    name = "InternVL"

    def limit_pixels(self, max_pixels: int) -> None:
        images = self.processor.image_processor
        tile = images.size.height * images.size.width
        if max_pixels < tile:
            raise UserError(f"max_pixels is {max_pixels}, but {self.name} sees at least one view of {tile} pixels")
        images.max_patches = min(images.max_patches, max(1, max_pixels // tile - 1))
        images.min_patches = min(images.min_patches, images.max_patches)

    def views(self, size: Size) -> list[tuple[float, float, float, float]]:
        images, whole = self.processor.image_processor, (0, 0, *size)
        tile = images.size.height, images.size.width
        columns, rows = get_optimal_tiled_canvas(size[::-1], tile, images.min_patches, images.max_patches)
        return [*grid_boxes(whole, rows, columns).tolist(), whole] if rows * columns > 1 else [whole]

    def image_text(self, size: Size) -> str:
        return self.processor.replace_image_token({"num_patches": [len(self.views(size))]}, 0)

    def token_boxes(self, size: Size) -> np.ndarray:
        side = math.isqrt(self.processor.image_seq_length)
        return np.concatenate([grid_boxes(view, side, side) for view in self.views(size)])

    def image_inputs(self, images: Sequence[Image.Image]) -> dict[str, Any]:
        # The processor always asks for tiles, whatever its image processor's own setting.
        inputs = self.processor.image_processor(list(images), crop_to_patches=True, return_tensors="pt")
        return {"pixel_values": inputs["pixel_values"]}

    def encoder_layers(self, model: Any) -> Sequence[torch.nn.Module]:
        return self.tower(model).encoder.layer

    def patches_to_tokens(self, patches: torch.Tensor) -> torch.Tensor:
        side, pool = math.isqrt(self.processor.image_seq_length), round(1 / self.config.downsample_ratio)
        # The first patch of each view is a class token.
        return patches[:, 1:].unflatten(1, (side, pool, side, pool)).mean((2, 4)).flatten(0, 2)
