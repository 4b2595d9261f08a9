"""Key-value caches for continuous batching."""

from typing import Any

import torch
from transformers import Cache, DynamicCache

_MAX_SPARE_TOKENS = 512

CacheRow = tuple[int, int, int]
"""A request's index, its cached tokens, and its tokens in this forward pass. Taps use it to identify a row."""


class PrefillCache(DynamicCache):
    """The cache of a batch of prompts that are padded on the right."""

    def __init__(self, rows: list[CacheRow]) -> None:
        super().__init__()
        self.rows = rows


class KVCachePool(Cache):
    """A cache for up to `capacity` sequences, which are added and removed independently. It grows as they need."""

    def __init__(self, capacity: int) -> None:
        super().__init__(layers=[])
        self._capacity = capacity
        self._states = torch.empty(0, 2, 0, 0, 0, 0)
        """(layers, 2, slots, heads, tokens, width)"""

    def fill(self, slot: int, states: torch.Tensor) -> None:
        """Copy a prompt's keys and values, (layers, 2, heads, tokens, width), into a slot."""
        layers, _, heads, tokens, width = states.shape
        if not len(self._states):
            self._states = states.new_zeros(layers, 2, 1, heads, tokens, width)
        self._make_room(slot + 1, tokens)
        self._states[:, :, slot, :, :tokens] = states

    def read(self, slot: int, tokens: int) -> torch.Tensor:
        """A slot's keys and values, in the shape that `fill` takes."""
        return self._states[:, :, slot, :, :tokens]

    def move(self, source: int, target: int, tokens: int) -> None:
        self._states[:, :, target, :, :tokens] = self._states[:, :, source, :, :tokens]

    def next_step(self, lengths: list[int], requests: list[int]) -> torch.Tensor:
        """Prepare to append one token to the first `len(lengths)` slots. Returns the (rows, 1, 1, tokens) mask."""
        self.rows: list[CacheRow] = [(request, length, 1) for request, length in zip(requests, lengths, strict=True)]
        device, self._longest = self._states.device, max(lengths) + 1
        self._make_room(len(lengths), self._longest)
        self._rows = torch.arange(len(lengths), device=device)
        self._columns = torch.tensor(lengths, device=device)
        return (torch.arange(self._longest, device=device) <= self._columns[:, None])[:, None, None]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = self._states[layer_idx, :, : len(self._rows), :, : self._longest]
        keys[self._rows, :, self._columns] = key_states[:, :, 0]
        values[self._rows, :, self._columns] = value_states[:, :, 0]
        return keys, values

    def _make_room(self, slots: int, tokens: int) -> None:
        _, _, has_slots, _, has_tokens, _ = self._states.shape
        more_slots = min(2 * has_slots, self._capacity) - has_slots if slots > has_slots else 0
        more_tokens = min(tokens // 2, _MAX_SPARE_TOKENS) + tokens - has_tokens if tokens > has_tokens else 0
        if more_slots or more_tokens:
            self._states = torch.nn.functional.pad(self._states, (0, 0, 0, more_tokens, 0, 0, 0, more_slots))
