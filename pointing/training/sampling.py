"""Training rows that are drawn when a step needs them, so that a million of them take no disk and no wait."""

import pickle
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from PIL import Image

from pointing.dataset.reading import TEXT_SPLIT
from pointing.example import Example
from pointing.images import decode_image
from pointing.models.chat import Chat
from pointing.plugins import load_plugins, plugin_files
from pointing.training.conversations import Conversations
from pointing.training.store import BLANK, Row, Store

_REMEMBERED = 4096


class Sampler(Protocol):
    """The whole of the training splits, of which the run's dataset holds only the first rows."""

    def rows(self, split: str) -> int: ...

    def count_at(self, split: str, index: int) -> int: ...

    def sample(self, split: str, index: int) -> Example: ...


class SampledStore(Store):
    """Rows are numbered as a `Schedule` numbers them. What is said of lengths comes from the stored first rows."""

    def __init__(self, first: Store, sampler: Sampler, source: Conversations, chat: Chat, text_rows: int) -> None:
        super().__init__(first.path, first.mode)
        self._parts = first, sampler, source, chat, text_rows
        self._first, self._sampler, self._source, self._chat, self._text_rows = self._parts
        self._example = lru_cache(_REMEMBERED)(lambda number: sampler.sample(*self._place(number)))

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker that is spawned must load a user's trace format before it can unpickle one.
        return _restored, (plugin_files(), pickle.dumps(self._parts))

    def rows(self, numbers: Sequence[int]) -> list[Row]:
        return [self._sampled(number) for number in numbers]

    def image(self, image: int) -> Image.Image:
        return super().image(image) if image == BLANK else decode_image(self._example(image).image or b"")

    def images_of(self, numbers: Sequence[int]) -> list[int]:
        return [number for number in numbers if self._place(number)[0] != TEXT_SPLIT]

    def objects(self) -> np.ndarray:
        numbers = range(self._sampler.rows(self._source.split) + self._text_rows)
        return np.fromiter((self._sampler.count_at(*self._place(number)) for number in numbers), int)

    def longest(self) -> Row:
        return self._first.longest()

    def _place(self, number: int) -> tuple[str, int]:
        own = self._sampler.rows(self._source.split)
        return (self._source.split, number) if number < own else (TEXT_SPLIT, number - own)

    def _sampled(self, number: int) -> Row:
        example = self._example(number)
        rng = np.random.default_rng([self._source.seed, number])
        prompt, answer = self._source.of_example(example, rng).turns[self.mode]
        size = None if example.image is None else example.size
        asked = self._chat.prompt_ids(prompt, size)
        ids = np.concatenate([asked, self._chat.answer_ids(answer)])
        return Row(example.id, prompt, answer, ids, len(asked), number if size else None, size)


def _restored(plugins: list[str], parts: bytes) -> SampledStore:
    load_plugins(plugins)
    return SampledStore(*pickle.loads(parts))
