"""Runs a batch of contexts through the model, applying patches and recording the residual stream."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from analysis.countscope.context import Context
from analysis.countscope.numerals import Tokens
from analysis.taps import Rows, Tap
from analysis.transcripts import copy_prefix_cache
from pointing.images import decode_image
from pointing.inference.backends.decoding import prompt_inputs
from pointing.inference.pointer import Pointer

_MAX_CACHED_PREFIXES, _MAX_CACHED_IMAGES = 32, 256


class ContextRunner:
    """Runs forward passes, and caches image features and the KV cache of prefixes that text contexts share."""

    def __init__(self, pointer: Pointer) -> None:
        self._pointer, self._family = pointer, pointer.chat.family
        self._cached_prefix = lru_cache(_MAX_CACHED_PREFIXES)(self._run_prefix)
        self._cached_image_features = lru_cache(_MAX_CACHED_IMAGES)(self._encode_image)

    @torch.inference_mode()
    def run(
        self, batch: Sequence[Context], clean_states: Sequence[torch.Tensor | None]
    ) -> tuple[torch.Tensor, Callable[[], np.ndarray]]:
        """Return the residual stream, (batch, layers + 1, tokens, width), and a function that computes the answers.

        The function returns the probability of each count. `clean_states` holds the unpatched states of each context
        that is patched offline, and None for the others.
        """
        start = _shared_prefix_length(batch)
        prefix_states, prefix_cache = self._cached_prefix(batch[0].ids[:start]) if start else (None, DynamicCache())
        cache = copy_prefix_cache(prefix_cache, start, len(batch))
        states, hidden = self._forward(batch, clean_states, start, cache)
        if prefix_states is not None:
            states = torch.cat([prefix_states.expand(len(batch), -1, -1, -1), states], dim=2)
        last_hidden = hidden[list(range(len(batch))), [len(context.ids) - 1 - start for context in batch]]
        return states, lambda: self._count_probabilities(batch, last_hidden, cache)

    def _forward(
        self, batch: Sequence[Context], clean_states: Sequence[torch.Tensor | None], start: int, cache: DynamicCache
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the tokens from position `start` on, and return the residual stream and the final hidden states."""
        pointer, tap, recorded = self._pointer, Tap(self._pointer), []

        def patch_and_record(values: torch.Tensor, rows: Rows) -> torch.Tensor:
            batch_states = values.unflatten(0, (len(batch), -1))
            for context, clean, states in zip(batch, clean_states, batch_states, strict=True):
                if clean is not None and (end := context.message_end) > start:
                    states[: end - start] = clean[rows.layer, start:end]
                for patch in context.patches:
                    patch.apply(states, rows.layer, tap.layers, start)
            recorded.append(batch_states.cpu())
            return values

        encoded_images = [context.scene and context.scene.image for context in batch]
        images = [decode_image(encoded) if encoded else None for encoded in encoded_images]
        features = None
        if self._family.caches_tower:
            features = [self._cached_image_features(encoded) for encoded in encoded_images if encoded]
        sequences = [np.array(context.ids) for context in batch]
        inputs = prompt_inputs(pointer.network, pointer.chat, sequences, images, features)
        model = pointer.network.base_model
        if not any(encoded_images):
            model = self._family.decoder(pointer.network)
            inputs = {name: inputs[name][..., start:] for name in ("input_ids", "position_ids")}
        tap.edit("residual", patch_and_record)
        with tap:
            hidden = model(**inputs, cache=cache, use_cache=True).last_hidden_state
        return torch.stack(recorded, dim=1), hidden

    def _run_prefix(self, ids: Tokens) -> tuple[torch.Tensor, DynamicCache]:
        cache = DynamicCache()
        no_numerals: Any = None
        states, _ = self._forward([Context(ids, no_numerals, 0, ())], [None], 0, cache)
        return states, cache

    def _encode_image(self, encoded: bytes) -> torch.Tensor:
        return self._family.tower_features(self._pointer.network, [decode_image(encoded)])[0]

    @torch.inference_mode()
    def _count_probabilities(
        self, batch: Sequence[Context], last_hidden: torch.Tensor, cache: DynamicCache
    ) -> np.ndarray:
        """Compute the probability of each count.

        All prefixes of a number share one KV cache, in which each attends to its context and to its own earlier tokens.
        """
        network, device = self._pointer.network, self._pointer.local.device
        lm_head = network.get_output_embeddings()
        cached_prefixes: list[Tokens] = []
        context_mask = torch.arange(cache.get_seq_length()) < torch.tensor([[len(context.ids)] for context in batch])
        last_positions = [
            self._family.positions(np.array(context.ids), context.scene.size if context.scene else None).max()
            for context in batch
        ]

        def extend(prefixes: list[Tokens]) -> torch.Tensor:
            cached_prefixes.extend(prefixes)
            prefix_mask = torch.tensor(
                [[tokens[: len(other)] == other for other in cached_prefixes] for tokens in prefixes]
            )
            mask = torch.cat(
                [context_mask[:, None].expand(-1, len(prefix_mask), -1), prefix_mask.expand(len(batch), -1, -1)], dim=2
            )
            hidden = self._family.decoder(network)(
                input_ids=torch.tensor([[tokens[-1] for tokens in prefixes]] * len(batch), device=device),
                position_ids=torch.tensor(
                    [[end + len(prefix) for prefix in prefixes] for end in last_positions], device=device
                ),
                attention_mask=mask[:, None].to(device),
                cache=cache,
                use_cache=True,
            ).last_hidden_state
            return lm_head(hidden).float().softmax(-1)

        first_token = lm_head(last_hidden).float().softmax(-1)
        return batch[0].numerals.probabilities(first_token, extend).cpu().double().numpy()


def _shared_prefix_length(batch: Sequence[Context]) -> int:
    """Return the number of leading tokens that are identical and unpatched in all contexts, or 0 for images."""
    if any(context.scene for context in batch):
        return 0
    limits = []
    for context in batch:
        content_start = context.content[0] if context.content else 0
        patched_positions = [position for patch in context.patches for position in patch.positions]
        limits.append(min(len(context.ids) - 1, content_start, *patched_positions))
    for position in range(min(limits)):
        if len({context.ids[position] for context in batch}) > 1:
            return position
    return min(limits)
