"""The arithmetic that training needs, and the most that a device can do."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from pointing.models import Family
from pointing.training.data.training_set import TokenizedExample


def training_flops(model: Any, family: Family, examples: Sequence[TokenizedExample]) -> float:
    """For Qwen2-VL: six for each weight and each token or patch that passes it. Attention's own are left out."""
    decoder = sum(weight.numel() for weight in family.decoder(model).layers.parameters())
    tower = family.tower(model)
    tokens = sum(len(example.ids) for example in examples)
    supervised = tokens - sum(example.prompt_length for example in examples)
    image_tokens = sum(int((example.ids == family.image_token_id).sum()) for example in examples)
    merger = sum(weight.numel() for weight in tower.merger.parameters())
    per_image_token = (tower.num_parameters() - merger) * tower.config.spatial_merge_size**2 + merger
    head = model.get_output_embeddings().weight.numel()
    return 6.0 * (decoder * tokens + head * supervised + per_image_token * image_tokens)


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second, in the fastest of ten large matrix products."""
    side = 8192 if device.type == "cuda" else 1024
    matrix, seconds = torch.randn(side, side, device=device, dtype=dtype), []
    for _ in range(10):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
