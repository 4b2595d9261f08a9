"""The bottleneck paper's toy VLM (2.1, D.2.1): a ViT and a GPT-2 style decoder with three-axis rotary positions.

It is Qwen2-VL with that paper's plainer parts, and loads through transformers' Auto classes once this is imported.
"""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForImageTextToText, Qwen2VLConfig, Qwen2VLForConditionalGeneration

from pointing.models.family import publish_architecture
from pointing.models.qwen2_vl import Qwen2VL


class ToyVLMConfig(Qwen2VLConfig):
    model_type = "toy_vlm"


class GeluMLP(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.up_proj, self.down_proj = nn.Linear(width, inner), nn.Linear(inner, width)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.down_proj(nn.functional.gelu(self.up_proj(states)))


class ToyVLMForConditionalGeneration(Qwen2VLForConditionalGeneration):
    config: ToyVLMConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width, decoder, projector = config.text_config.hidden_size, self.model.language_model, self.model.visual.merger
        for layer in decoder.layers:
            layer.mlp = GeluMLP(width, config.text_config.intermediate_size)
            layer.input_layernorm, layer.post_attention_layernorm = nn.LayerNorm(width), nn.LayerNorm(width)
        decoder.norm = nn.LayerNorm(width)
        projector.mlp = nn.Linear(projector.hidden_size, width)
        self.post_init()


class ToyVLM(Qwen2VL):
    name = "toy VLM"


AutoConfig.register(ToyVLMConfig.model_type, ToyVLMConfig)
AutoModelForImageTextToText.register(ToyVLMConfig, ToyVLMForConditionalGeneration)
publish_architecture(ToyVLMForConditionalGeneration)
