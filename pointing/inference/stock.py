"""Greedy decoding through the processor and `generate`: the reference for the fast path, and `--fast-path false`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessor

from pointing.inference.decoding import Choices, Completion, Request, completion, likeliest, stop_tokens
from pointing.models.chat import Chat


class _ChoiceRecorder(LogitsProcessor):
    """Keeps each step's likeliest tokens, and changes nothing."""

    def __init__(self) -> None:
        self.steps: list[list[Choices]] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.steps.append(likeliest(scores))
        return scores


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
        recorder = _ChoiceRecorder()
        model.generate(**inputs, max_new_tokens=max_new_tokens, use_cache=True, logits_processor=[recorder])
        for (index, _), choices in zip(batch, zip(*recorder.steps, strict=True), strict=True):
            yield completion(index, list(choices), stops, chat)
