"""Training a decoder's first layers alone, which takes a fraction of the time, before all of them train together.

The head reads the output of the last layer that runs. The later layers only add to that output, so when they join,
a few steps teach the model to read it through them.
"""

from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

from pointing.models import Family


class ShallowPass:
    """While `vocabulary` is set, the model skips its later layers, and has logits only for those tokens.

    Over a large vocabulary, the head would otherwise cost as much as the layers that run (a sampled softmax).
    """

    def __init__(self, model: Any, family: Family, layers: int) -> None:
        self.vocabulary: torch.Tensor | None = None
        for layer in family.decoder(model).layers[layers:]:
            layer.forward = partial(self._layer, layer.forward)
        head = model.get_output_embeddings()
        head.forward = partial(self._head, head, head.forward)

    def _layer(self, forward: Any, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return forward(hidden_states, *args, **kwargs) if self.vocabulary is None else hidden_states

    def _head(self, head: Any, forward: Any, hidden_states: torch.Tensor) -> torch.Tensor:
        return (
            forward(hidden_states) if self.vocabulary is None else linear(hidden_states, head.weight[self.vocabulary])
        )
