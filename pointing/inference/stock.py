"""Greedy decoding through the processor and `generate`: the reference for the fast path, and `--fast-path false`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from transformers import GenerationConfig

from pointing.inference.decoding import Completion, Request, completion, stop_tokens
from pointing.models.chat import Chat


def decode_stock(
    model: Any, chat: Chat, requests: Iterable[Request], batch_size: int, max_new_tokens: int
) -> Iterator[Completion]:
    stops = stop_tokens(model, chat)
    # Replaced, not passed: `generate` fills gaps from the checkpoint's own sampling settings and penalties.
    model.generation_config = GenerationConfig(
        do_sample=False, eos_token_id=sorted(stops), pad_token_id=chat.terminator
    )
    numbered = enumerate(requests)
    while batch := list(itertools.islice(numbered, batch_size)):
        images = [request.image for _, request in batch if request.image is not None]
        inputs = chat.family.processor(
            text=[chat.prompt_text(request.prompt, request.image is not None) for _, request in batch],
            **({"images": images} if images else {}),
            padding=True,
            padding_side="left",
            add_special_tokens=False,
            return_tensors="pt",
        ).to(model.device)
        output = model.generate(**inputs, max_new_tokens=max_new_tokens, use_cache=True)
        for (index, _), tokens in zip(batch, output[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            yield completion(index, tokens, stops, chat)
