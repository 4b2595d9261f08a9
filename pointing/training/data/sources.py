"""Indexable sources of training examples. `StoredSource`, in `store.py`, is the one for datasets on disk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from PIL import Image

from pointing.example import Example, SceneObject
from pointing.images import decode_image


@dataclass(frozen=True, slots=True)
class SourceExample:
    """An example whose pixels are decoded only if they are needed."""

    example: Example
    load_image: Callable[[], Image.Image] | None
    """None for a text-only example. The image may be a smaller copy: positions always refer to `example.size`."""
    other_objects: tuple[SceneObject, ...] = ()
    """The objects that other rows ask about in the same image, each labelled with that row's query."""


class Source(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> SourceExample: ...

    def object_counts(self) -> np.ndarray:
        """The number of objects in each example."""

    def image_keys(self) -> np.ndarray:
        """For each example, a number that is shared by examples with the same image, or -1 if it has none."""


class Sampler(Protocol):
    """Generates any row of a training split on demand, so that a million rows take no disk and no waiting."""

    def rows(self, split: str) -> int: ...

    def count_at(self, split: str, index: int) -> int: ...

    def sample(self, split: str, index: int) -> Example: ...


@dataclass(frozen=True)
class GeneratedSource:
    sampler: Sampler
    split: str

    def __len__(self) -> int:
        return self.sampler.rows(self.split)

    def __getitem__(self, index: int) -> SourceExample:
        example = self.sampler.sample(self.split, index)
        return SourceExample(example, partial(decode_image, example.image, example.id) if example.image else None)

    def object_counts(self) -> np.ndarray:
        return np.fromiter((self.sampler.count_at(self.split, index) for index in range(len(self))), int)

    def image_keys(self) -> np.ndarray:
        return np.arange(len(self)) if self[0].load_image else np.full(len(self), -1)
