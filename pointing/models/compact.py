"""The compact model: a convolutional tower and a small Qwen3 decoder, joined as LLaVA joins them.

It sees one square image of a fixed size, and loads through transformers' Auto classes once this is imported.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.transforms.v2.functional import resize
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForImageTextToText,
    LlavaConfig,
    LlavaForConditionalGeneration,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.modeling_outputs import BaseModelOutputWithPooling

from pointing.errors import UserError
from pointing.example import Size
from pointing.models.coordinates import CoordinateTokens
from pointing.models.family import Family, grid_boxes, publish_architecture

TOWER_STRIDE = 8
"""Input pixels for each position of the tower's feature map."""
_CPU_BATCH = 16
"""Images in one pass of the tower when predicting on a CPU. Larger batches spill out of its cache."""


class ChannelLayerNorm(nn.LayerNorm):
    """Layer normalisation over the channels at each position of a (batch, channels, height, width) feature map."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def conv_block(inputs: int, outputs: int, stride: int = 1, norm: str = "group") -> nn.Sequential:
    """Either norm keeps an example's output independent of its batch, and so of the number of ranks."""
    normalisation = nn.GroupNorm(8, outputs) if norm == "group" else ChannelLayerNorm(outputs)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=norm != "group"), normalisation, nn.ReLU())


class CompactTowerConfig(PreTrainedConfig):
    model_type = "compact_tower"

    backbone: str | None = None
    """A timm architecture, or None for the small tower."""
    backbone_stage: int = 0
    """The index of the backbone's feature map that has a stride of `TOWER_STRIDE`."""
    image_size: int = 64
    patch_size: int = TOWER_STRIDE
    """The side of the square that one image token covers."""
    conv_norm: str = "group"
    pixel_skip: bool = False
    """Whether the feature map ends with the pixels under each position, for a skip connection to the image tokens."""
    hidden_size: int = 64
    num_hidden_layers: int = 4


class CompactConfig(LlavaConfig):
    model_type = "compact"

    coordinate_bins: int = 32
    coordinate_suffixes: list[str] | tuple[str, ...] = (", ", ")")
    """The text that an x token ends in, and a y token."""


class CompactTower(PreTrainedModel):
    """(batch, 3, height, width) pixels to a (batch, channels, height / 8, width / 8) feature map."""

    config: CompactTowerConfig
    main_input_name = "pixel_values"
    _supports_sdpa = _supports_flash_attn = True

    def __init__(self, config: CompactTowerConfig) -> None:
        super().__init__(config)
        if config.backbone:
            import timm  # Slow to import.

            self.layers = timm.create_model(config.backbone, features_only=True, out_indices=[config.backbone_stage])
        else:
            block, width = partial(conv_block, norm=config.conv_norm), config.hidden_size
            self.layers = nn.Sequential(block(3, 16, 2), block(16, 32, 2), block(32, width, 2), block(width, width))
        self.post_init()

    def train(self, mode: bool = True) -> Self:
        # A backbone's batch normalisation keeps its pretrained statistics.
        return super().train(False)

    def forward(self, pixel_values: torch.Tensor, **kwargs: Any) -> BaseModelOutputWithPooling:
        pixels = pixel_values.to(self.dtype, memory_format=torch.channels_last)
        chunked = pixels.is_cpu and not torch.is_grad_enabled()
        outputs = map(self.layers, pixels.split(_CPU_BATCH) if chunked else [pixels])
        features = torch.cat([output[0] if self.config.backbone else output for output in outputs])
        if self.config.pixel_skip:
            features = torch.cat([features, nn.functional.pixel_unshuffle(pixels, TOWER_STRIDE)], dim=1)
        return BaseModelOutputWithPooling(last_hidden_state=features, hidden_states=(features,))


class CompactProjector(nn.Module):
    """A feature map to (batch, image tokens, width), row by row, with a learned position for each token."""

    def __init__(self, tower: CompactTowerConfig, width: int) -> None:
        super().__init__()
        block, stride = partial(conv_block, norm=tower.conv_norm), tower.patch_size // TOWER_STRIDE
        self.convolutions = nn.Sequential(block(tower.hidden_size, width, stride), block(width, width))
        self.linear = nn.Linear(width, width)
        self.tower_width = tower.hidden_size
        self.skip = nn.Conv2d(3 * TOWER_STRIDE**2, width, stride, stride) if tower.pixel_skip else None
        self.positions = nn.Parameter(torch.zeros((tower.image_size // tower.patch_size) ** 2, width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features, pixels = features[:, : self.tower_width], features[:, self.tower_width :]
        tokens = self.linear(self.convolutions(features).flatten(2).transpose(1, 2)) + self.positions
        return tokens if self.skip is None else tokens + self.skip(pixels).flatten(2).transpose(1, 2)


class CompactForConditionalGeneration(LlavaForConditionalGeneration):
    config: CompactConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model.multi_modal_projector = CompactProjector(config.vision_config, config.text_config.hidden_size)
        self.post_init()


class Compact(Family):
    name = "compact"
    caches_tower = True
    drops_image_tokens = True
    has_informed_image_tokens = True

    @property
    def image_size(self) -> int:
        return self.config.vision_config.image_size

    @property
    def tokens_across(self) -> int:
        return self.image_size // self.config.vision_config.patch_size

    @cached_property
    def coordinate_tokens(self) -> CoordinateTokens:
        return CoordinateTokens.of(self.tokenizer, self.config.coordinate_bins, self.config.coordinate_suffixes)

    def limit_pixels(self, max_pixels: int) -> None:
        if max_pixels < self.image_size**2:
            raise UserError(f"max_pixels is {max_pixels}, but this compact model always sees {self.image_size**2}")

    def resized(self, size: Size) -> Size:
        return self.image_size, self.image_size

    def image_text(self, size: Size) -> str:
        return self.image_token * self.tokens_across**2

    def token_boxes(self, size: Size) -> np.ndarray:
        return grid_boxes((0, 0, *size), self.tokens_across, self.tokens_across)

    def token_width(self, size: Size) -> float:
        return size[0] / self.tokens_across

    @property
    def freezes_vision(self) -> bool:
        # In the minutes that this model trains for, more steps are worth more than a tuned backbone.
        return self.config.vision_config.backbone is not None

    def speed_up(self, model: Any) -> None:
        super().speed_up(model)
        if self.config.vision_config.backbone:
            self.tower(model).to(memory_format=torch.channels_last)

    def fast_image_inputs(self, images: Sequence[Image.Image]) -> dict[str, Any]:
        # The processor's own resampling, without its copies of each full-size image, which take three times as long.
        processor, size = self.processor.image_processor, [self.image_size] * 2
        tensors = (torch.from_numpy(np.array(image)).permute(2, 0, 1) for image in images)
        pixels = torch.stack([resize(tensor, size, processor.resample).permute(1, 2, 0) for tensor in tensors])
        pixels = (pixels / 255 - torch.tensor(processor.image_mean)) / torch.tensor(processor.image_std)
        return {"pixel_values": pixels.permute(0, 3, 1, 2)}

    def tower_features(self, model: Any, images: Sequence[Image.Image]) -> list[torch.Tensor]:
        pixels = self.fast_image_inputs(images)["pixel_values"].to(model.device)
        return list(self.tower(model)(pixels).last_hidden_state.split(1))

    def project(self, model: Any, features: torch.Tensor) -> BaseModelOutputWithPooling:
        return BaseModelOutputWithPooling(pooler_output=list(self.projector(model)(features)))


AutoConfig.register(CompactTowerConfig.model_type, CompactTowerConfig)
AutoModel.register(CompactTowerConfig, CompactTower)
AutoConfig.register(CompactConfig.model_type, CompactConfig)
AutoModelForImageTextToText.register(CompactConfig, CompactForConditionalGeneration)
publish_architecture(CompactForConditionalGeneration)
