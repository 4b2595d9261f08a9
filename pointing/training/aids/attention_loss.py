"""An auxiliary loss that tells a few attention heads which image token to look at.

The loss on the trace teaches this only once a head copies positions, and copying pays only once a head looks at the
right token, so a model is slow to start either.
"""

from typing import Any

import torch
from torch.nn.functional import cross_entropy

from pointing.models.attention import AttentionProbe


def supervised_layer(layers: int, shallow_layers: int) -> int:
    """The last layer that always runs or, if all do, one that leaves a third of them to write what it found."""
    return shallow_layers - 1 if shallow_layers else 2 * layers // 3


class EarlyImageLabels:
    """Makes the head read image tokens as they enter `layer`, so that their labels are there for its heads to copy.

    It acts on the tokens that `is_image` marks, which is set for each batch.
    """

    def __init__(self, decoder: Any, layer: int) -> None:
        self.is_image: torch.Tensor | None = None
        decoder.layers[layer].register_forward_pre_hook(self._keep)
        decoder.norm.register_forward_pre_hook(self._substitute, prepend=True)

    def _keep(self, layer: Any, args: tuple[torch.Tensor, ...]) -> None:
        self._early = args[0]

    def _substitute(self, norm: Any, args: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
        return args if self.is_image is None else (torch.where(self.is_image[..., None], self._early, args[0]),)


def attention_loss(probe: AttentionProbe, targets: torch.Tensor) -> torch.Tensor:
    """The cross-entropy of attention, summed over `targets` and averaged over the heads that share the first keys.

    `targets` is (targets, 3) indices of the flattened tokens: an example's first, the query, and the key to attend to.
    """
    first, query, key = targets.T
    heads = probe.queries.shape[1] // probe.keys.shape[1]
    queries, keys = probe.queries[:, :heads].transpose(1, 2).flatten(0, 1), probe.keys[:, 0].flatten(0, 1)
    # Each example attends only to itself, so the scores grow with the batch and not with its square.
    starts, example = first.unique(return_inverse=True)
    query, key = query - first, key - first
    offsets = torch.arange(1 + max(query.tolist(), default=0), device=keys.device)
    own = (starts[:, None] + offsets).clamp(max=len(keys) - 1)
    scores = torch.einsum("eqhd,ekd->eqkh", queries[own].float(), keys[own].float())[example, query]
    scores = (probe.scale * scores.float()).masked_fill((offsets > query[:, None])[..., None], -torch.inf)
    return cross_entropy(scores, key[:, None].expand(-1, heads), reduction="sum") / heads
