"""Attention probabilities for a few queries, beside the fused kernel that never forms them."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Queries:
    """The `chosen` (batch, queries) of one attention call. Nothing here grows with the queries that are not chosen.

    Probabilities are float32, (chosen, heads, keys). Column k is an example's own token k, after any left padding.
    """

    chosen: torch.Tensor
    left_padding: torch.Tensor

    def probabilities(
        self, query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor | None, scale: float | None
    ) -> torch.Tensor:
        """`query` is (batch, heads, queries, width), and `key` (batch, key heads, keys, width)."""
        index, valid = self._gathered()
        batch = torch.arange(len(index), device=index.device)[:, None]
        grouped = query[batch, :, index].float().unflatten(2, (key.shape[1], -1))
        scores = torch.einsum("bqgrd,bgkd->bqgrk", grouped, key.float()).flatten(2, 3)[valid]
        scores *= scale or query.shape[-1] ** -0.5
        rows, places = self.chosen.nonzero().T
        keys = torch.arange(key.shape[2], device=key.device)
        if mask is None:
            # As in transformers' SDPA: no mask means causal, unless there is just one query.
            visible = (keys <= places[:, None] if query.shape[2] > 1 else keys[None] >= 0)[:, None]
        else:
            visible = mask.expand(len(query), -1, query.shape[2], -1)[rows, :, places]
        scores = scores.masked_fill(~visible, -torch.inf) if visible.dtype == torch.bool else scores + visible
        return self._shifted(scores.softmax(-1), 1)

    def mix(self, weights: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """(chosen, heads, width): the values, summed with `weights`."""
        _, valid = self._gathered()
        spread = weights.new_zeros(*valid.shape, *weights.shape[1:])
        spread[valid] = self._shifted(weights, -1)
        grouped = spread.unflatten(2, (value.shape[1], -1))
        return torch.einsum("bqgrk,bgkd->bqgrd", grouped, value.float()).flatten(2, 3)[valid]

    def _gathered(self) -> tuple[torch.Tensor, torch.Tensor]:
        """(batch, most chosen in a row): the chosen queries' places, and which entries are not filler."""
        index = self.chosen.int().argsort(dim=1, descending=True, stable=True)[:, : int(self.chosen.sum(1).max())]
        return index, self.chosen.gather(1, index)

    def _shifted(self, weights: torch.Tensor, direction: int) -> torch.Tensor:
        if not self.left_padding.any():
            return weights
        shifts = direction * self.left_padding[self.chosen.nonzero()[:, 0]]
        columns = (torch.arange(weights.shape[-1], device=weights.device) + shifts[:, None]) % weights.shape[-1]
        return weights.gather(-1, columns[:, None].expand_as(weights))
