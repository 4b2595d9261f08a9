"""Muon (Jordan et al., 2024) for the hidden weight matrices of a small model, with AdamW for the other weights.

PyTorch's and timm's versions iterate in bfloat16, which is about six times slower than float32 on a CPU without it.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_ADAMW_RMS = 0.2
"""The typical size of an AdamW update, which Muon's is scaled to so that the two can share a learning rate."""


def hidden_matrices(model: nn.Module) -> set[nn.Parameter]:
    """The weights of the linear and convolutional layers, without a language model's head."""
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
    return {layer.weight for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d) and layer is not head}  # type: ignore[misc]


def orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Move every singular value of (batch, rows, columns) matrices close to 1, and keep the singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class Muon(torch.optim.AdamW):
    """AdamW, except that parameter groups with `muon` set get orthogonalized Nesterov momentum."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        for group in (group for group in self.param_groups if group.get("muon")):
            by_shape = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                updates = orthogonalize(torch.stack([self._nesterov_momentum(weight) for weight in weights]))
                for weight, update in zip(weights, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * _ADAMW_RMS * max(update.shape) ** 0.5)
                    # AdamW passes over a weight with no gradient.
                    weight.grad = None
        return super().step(closure)

    def _nesterov_momentum(self, weight: Any) -> torch.Tensor:
        if not (state := self.state[weight]):
            # AdamW expects a step count in any state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return weight.grad.lerp(momentum, _MOMENTUM).flatten(1).float()
