"""One batch of contexts through the model: patched, recorded, and followed to the end of each number."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from analysis.countscope.context import Context
from analysis.countscope.numerals import Tokens
from analysis.taps import Rows, Tap
from analysis.transcripts import shared_start
from pointing.images import decode_image
from pointing.inference.backends.decoding import prompt_inputs
from pointing.inference.pointer import Pointer

_KEPT_OPENINGS, _KEPT_IMAGES = 32, 256


class Passes:
    """An image goes through the vision tower once, and the opening that a batch of text shares is read once."""

    def __init__(self, pointer: Pointer) -> None:
        self._pointer, self._family = pointer, pointer.chat.family
        self._opening = lru_cache(_KEPT_OPENINGS)(self._read_opening)
        self._tower = lru_cache(_KEPT_IMAGES)(self._run_tower)

    @torch.inference_mode()
    def run(
        self, batch: Sequence[Context], clean: Sequence[torch.Tensor | None]
    ) -> tuple[torch.Tensor, Callable[[], np.ndarray]]:
        """The residual stream, (batch, layers + 1, tokens, width), and a function that gives the counts' probabilities.

        `clean` holds the unpatched states of each context that is patched offline.
        """
        start = _shared_opening(batch)
        opening, read = self._opening(batch[0].ids[:start]) if start else (None, DynamicCache())
        cache = shared_start(read, start, len(batch))
        states, hidden = self._read(batch, clean, start, cache)
        if opening is not None:
            states = torch.cat([opening.expand(len(batch), -1, -1, -1), states], dim=2)
        last = hidden[list(range(len(batch))), [len(context.ids) - 1 - start for context in batch]]
        return states, lambda: self._counts(batch, last, cache)

    def _read(
        self, batch: Sequence[Context], clean: Sequence[torch.Tensor | None], start: int, cache: DynamicCache
    ) -> tuple[torch.Tensor, torch.Tensor]:
        pointer, tap, kept = self._pointer, Tap(self._pointer), []

        def patch(values: torch.Tensor, rows: Rows) -> torch.Tensor:
            examples = values.unflatten(0, (len(batch), -1))
            for context, frozen, own in zip(batch, clean, examples, strict=True):
                if frozen is not None and (end := context.message_end) > start:
                    own[: end - start] = frozen[rows.layer, start:end]
                for change in context.patches:
                    change.apply(own, rows.layer, tap.layers, start)
            kept.append(examples.cpu())
            return values

        files = [context.scene and context.scene.image for context in batch]
        images = [decode_image(file) if file else None for file in files]
        features = [self._tower(file) for file in files if file] if self._family.caches_tower else None
        inputs = prompt_inputs(pointer.network, pointer.chat, [np.array(it.ids) for it in batch], images, features)
        reader = pointer.network.base_model
        if not any(files):
            reader = self._family.decoder(pointer.network)
            inputs = {name: inputs[name][..., start:] for name in ("input_ids", "position_ids")}
        tap.edit("residual", patch)
        with tap:
            hidden = reader(**inputs, cache=cache, use_cache=True).last_hidden_state
        return torch.stack(kept, dim=1), hidden

    def _read_opening(self, ids: Tokens) -> tuple[torch.Tensor, DynamicCache]:
        cache = DynamicCache()
        anything: Any = None
        states, _ = self._read([Context(ids, anything, 0, ())], [None], 0, cache)
        return states, cache

    def _run_tower(self, file: bytes) -> torch.Tensor:
        return self._family.tower_features(self._pointer.network, [decode_image(file)])[0]

    @torch.inference_mode()
    def _counts(self, batch: Sequence[Context], last: torch.Tensor, cache: DynamicCache) -> np.ndarray:
        """All beginnings of a number share one cache: each attends to its context and to its own earlier tokens."""
        network, device = self._pointer.network, self._pointer.backend.device
        head, read = network.get_output_embeddings(), list[Tokens]()
        real = torch.arange(cache.get_seq_length()) < torch.tensor([[len(context.ids)] for context in batch])
        ends = [self._family.positions(np.array(it.ids), it.scene.size if it.scene else None).max() for it in batch]

        def extend(beginnings: list[Tokens]) -> torch.Tensor:
            read.extend(beginnings)
            own = torch.tensor([[tokens[: len(other)] == other for other in read] for tokens in beginnings])
            mask = torch.cat([real[:, None].expand(-1, len(own), -1), own.expand(len(batch), -1, -1)], dim=2)
            hidden = self._family.decoder(network)(
                input_ids=torch.tensor([[tokens[-1] for tokens in beginnings]] * len(batch), device=device),
                position_ids=torch.tensor([[end + len(it) for it in beginnings] for end in ends], device=device),
                attention_mask=mask[:, None].to(device),
                cache=cache,
                use_cache=True,
            ).last_hidden_state
            return head(hidden).float().softmax(-1)

        return batch[0].numerals.probabilities(head(last).float().softmax(-1), extend).double().cpu().numpy()


def _shared_opening(batch: Sequence[Context]) -> int:
    """How many first tokens are alike and unpatched in every context. With an image, none is taken to be."""
    if any(context.scene for context in batch):
        return 0
    limit = min(
        min(len(it.ids) - 1, *(at for patch in it.patches for at in patch.positions), *it.content[:1] or [0])
        for it in batch
    )
    return next((at for at in range(limit) if len({context.ids[at] for context in batch}) > 1), limit)
