"""Greedy decoding with continuous batching: a finished row gives its place to the next prompt at once."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from pointing.inference.confidence import Alternatives
from pointing.inference.slots import Prompts, Slots
from pointing.models.batching import pad_rows
from pointing.models.chat import Chat
from pointing.models.family import Family

_MOST_PIXELS_AT_ONCE = 40_000_000
_RIVALS, _LEAST_PROBABILITY = 7, 0.005

Choices = list[tuple[int, float]]
"""Token ids with their probabilities, starting with the one that was chosen."""


@dataclass(frozen=True)
class Request:
    prompt: str
    image: Image.Image | None

    @property
    def size(self) -> tuple[int, int] | None:
        return None if self.image is None else self.image.size


@dataclass(frozen=True)
class Completion:
    """The answer to the request at `index`. It is `truncated` if the token budget ran out before a stop token."""

    index: int
    text: str
    truncated: bool
    tokens: tuple[int, ...]
    alternatives: list[Alternatives]
    """For each token, the likeliest ones at its position, starting with itself."""


@dataclass
class _Row:
    index: int
    length: int
    """Tokens in the cache."""
    position: int
    """The position id of the next token to be read."""
    choices: list[Choices]


def stop_tokens(model: Any, chat: Chat) -> set[int]:
    declared = model.generation_config.eos_token_id
    return {chat.terminator, *(declared if isinstance(declared, list) else [declared])} - {None}


def likeliest(logits: torch.Tensor) -> list[Choices]:
    """For each row of (rows, vocabulary) logits, the greedy token and then its likeliest rivals."""
    probabilities = logits.float().softmax(-1)
    # Not from `topk`, which breaks ties in no stated order.
    best = logits.argmax(-1, keepdim=True)
    rivals = probabilities.scatter(-1, best, 0).topk(_RIVALS)
    shares = torch.cat([probabilities.gather(-1, best), rivals.values], dim=-1)
    counts = 1 + (rivals.values >= _LEAST_PROBABILITY).sum(-1)
    rows = zip(torch.cat([best, rivals.indices], dim=-1).tolist(), shares.tolist(), counts.tolist(), strict=True)
    return [list(zip(tokens[:count], own, strict=False)) for tokens, own, count in rows]


def completion(index: int, choices: list[Choices], stops: set[int], chat: Chat) -> Completion:
    kept = list(itertools.takewhile(lambda step: step[0][0] not in stops, choices))
    answer = [step[0][0] for step in kept]
    alternatives: list[Alternatives] = [[(chat.piece(token), share) for token, share in step] for step in kept]
    return Completion(index, chat.decode(answer), len(kept) == len(choices), tuple(answer), alternatives)


@torch.inference_mode()
def decode(
    model: Any, chat: Chat, requests: Iterable[Request], batch_size: int, max_new_tokens: int
) -> Iterator[Completion]:
    """Yield each completion as it ends, so not in order. The model must have been through `Family.speed_up`."""
    stops, decoder, head = stop_tokens(model, chat), chat.family.decoder(model), model.get_output_embeddings()
    numbered = enumerate(requests)
    slots = Slots(batch_size)
    active: list[_Row] = []
    waiting: deque[tuple[_Row, torch.Tensor]] = deque()

    def is_done(row: _Row) -> bool:
        return row.choices[-1][0][0] in stops or len(row.choices) >= max_new_tokens

    while True:
        while len(active) < batch_size:
            if not waiting:
                waiting.extend(_read_prompts(model, chat, _next_prompts(numbered, batch_size)))
            if not waiting:
                break
            row, states = waiting.popleft()
            if is_done(row):
                yield completion(row.index, row.choices, stops, chat)
            else:
                slots.fill(len(active), states)
                active.append(row)
        if not active:
            return

        mask = slots.next_step([row.length for row in active], [row.index for row in active])
        tokens, positions = torch.tensor(
            [(row.choices[-1][0][0], row.position) for row in active], device=model.device
        ).T
        hidden = decoder(
            input_ids=tokens[:, None], position_ids=positions[:, None], attention_mask=mask, cache=slots, use_cache=True
        ).last_hidden_state
        for row, choices in zip(active, likeliest(head(hidden[:, 0])), strict=True):
            row.choices.append(choices)
            row.length += 1
            row.position += 1

        for slot in reversed(range(len(active))):
            if is_done(row := active[slot]):
                yield completion(row.index, row.choices, stops, chat)
                last = active.pop()
                if last is not row:
                    slots.move(len(active), slot, last.length)
                    active[slot] = last


def _next_prompts(requests: Iterator[tuple[int, Request]], most: int) -> list[tuple[int, Request]]:
    """Images are held at their full size until their prompts are read, so large ones come a few at a time."""
    batch, pixels = [], {}
    for index, request in itertools.islice(requests, most):
        batch.append((index, request))
        pixels[id(request.image)] = math.prod(request.size or (0,))
        if sum(pixels.values()) > _MOST_PIXELS_AT_ONCE:
            break
    return batch


def _read_prompts(model: Any, chat: Chat, batch: list[tuple[int, Request]]) -> list[tuple[_Row, torch.Tensor]]:
    """Each prompt's first answer token, and its keys and values as (layers, 2, heads, tokens, width)."""
    if not batch:
        return []
    ids = [chat.prompt_ids(request.prompt, request.size) for _, request in batch]
    inputs = prompt_inputs(model, chat, ids, [request.image for _, request in batch])
    last_positions = inputs["position_ids"].transpose(0, -2).flatten(1).amax(1).tolist()
    cache = Prompts([(index, 0, len(row)) for (index, _), row in zip(batch, ids, strict=True)])
    hidden = model.base_model(**inputs, cache=cache, use_cache=True).last_hidden_state
    last = hidden[list(range(len(ids))), [len(row) - 1 for row in ids]]
    first_choices = likeliest(model.get_output_embeddings()(last))
    states = torch.stack([tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]).unflatten(
        0, (-1, 2)
    )
    return [
        (
            _Row(index, len(ids[at]), last_positions[at] + 1, [first_choices[at]]),
            states[:, :, at, :, : len(ids[at])],
        )
        for at, (index, _) in enumerate(batch)
    ]


def prompt_inputs(
    model: Any,
    chat: Chat,
    ids: Sequence[np.ndarray],
    images: Sequence[Image.Image | None],
    features: list[torch.Tensor] | None = None,
) -> dict[str, Any]:
    """The backbone's arguments. Padding on the right needs no mask: under causal attention no real token sees it.

    `features` are the images' `Family.tower_features`, if they are already known.
    """
    family = chat.family
    positions = [family.positions(row, image.size if image else None) for row, image in zip(ids, images, strict=True)]
    inputs: dict[str, Any] = {"input_ids": pad_rows(ids, chat.terminator), "position_ids": pad_rows(positions, 0)}
    inputs |= family.token_inputs(inputs["input_ids"])
    if present := [image for image in images if image is not None]:
        features = features or _shared_features(model, family, present)
        if features:
            inputs["mm_encoder_outputs"] = {"image": family.project(model, torch.cat(features))}
        else:
            inputs |= family.fast_image_inputs(present)
    return {name: value.to(model.device) if torch.is_tensor(value) else value for name, value in inputs.items()}


def _shared_features(model: Any, family: Family, images: list[Image.Image]) -> list[torch.Tensor] | None:
    """An image that is asked about several labels goes through the vision tower once."""
    distinct = {id(image): image for image in images}
    if len(distinct) == len(images) or not family.caches_tower:
        return None
    features = dict(zip(distinct, family.tower_features(model, list(distinct.values())), strict=True))
    return [features[id(image)] for image in images]
