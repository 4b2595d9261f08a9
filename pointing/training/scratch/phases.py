"""The toy VLM's two phases: first on the dataset's text alone, and then on its images."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from pointing.dataset.reading import TEXT_SPLIT
from pointing.errors import UserError
from pointing.example import Example
from pointing.images import decode_image
from pointing.runs.checkpoint import TrainingData
from pointing.runs.folder import TEXT_PHASE
from pointing.training.data.sources import NO_IMAGE, Source, SourceExample
from pointing.training.scratch.data import ScratchData
from pointing.transforms import CropSettings


class Sampler(Protocol):
    """Generates any example of a training split on demand, so that a million examples need no disk space."""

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
        return np.arange(len(self)) if self[0].load_image else np.full(len(self), NO_IMAGE)

    def dataset_indices(self) -> np.ndarray:
        return np.zeros(len(self), int)

    def close(self) -> None:
        """Nothing is open."""


@dataclass(frozen=True)
class ImagePhase(ScratchData):
    """With a `sampler`, the dataset holds only the first examples of its training splits, and any can be generated."""

    sampler: Sampler | None

    def __post_init__(self) -> None:
        if self.sampler and (self.config.augmentation.uses_crops or self.config.data.train_limit):
            raise UserError(
                "crops and train_limit need a stored dataset, and these scenes are generated as they are drawn"
            )

    def text_phase(self, **settings: Any) -> "TextPhase":
        """The phase before this one, in the folder `text`, with one learning rate and no validation."""
        config = self.config.replace(
            output_dir=str(self.config.folder / TEXT_PHASE),
            freeze=["vision", "projector"],
            vision_learning_rate=None,
            projector_learning_rate=None,
            curriculum=None,
            text_replay=0,
            counting_on=0,
            window=0,
            eval_strategy="no",
            load_best_model_at_end=False,
            **settings,
        )
        return TextPhase(config, self.dataset, config.folder / self.folder.name, self.sampler, self)

    def starting_weights(self, mode: str) -> str:
        return str(self.config.folder / TEXT_PHASE / mode)

    @property
    def rows(self) -> int:
        return self.sampler.rows("train") if self.sampler else super().rows

    @cached_property
    def source(self) -> Source:
        return GeneratedSource(self.sampler, "train") if self.sampler else super().source

    @cached_property
    def text_source(self) -> Source | None:
        return GeneratedSource(self.sampler, TEXT_SPLIT) if self.sampler else super().text_source

    @property
    def checked_indices(self) -> np.ndarray:
        if not self.sampler:
            return super().checked_indices
        stored = np.arange(min(len(self.source), self.dataset.rows("train")))
        return np.concatenate([stored, len(self.source) + stored[: self.curriculum.texts]])

    def describe(self) -> TrainingData:
        generated = {"rows": self.rows, "images": self.rows} if self.sampler else {}
        return super().describe().model_copy(update=generated)

    def write_store(self, split: str, crops: CropSettings | None) -> None:
        if not self.sampler:
            super().write_store(split, crops)


@dataclass(frozen=True)
class TextPhase(ImagePhase):
    image_phase: ImagePhase

    def starting_weights(self, mode: str) -> str:
        return self.initial_model(mode)

    @cached_property
    def source(self) -> Source:
        assert self.text_source is not None
        return self.text_source

    @cached_property
    def labels(self) -> Counter[str]:
        return self.dataset.label_counts(TEXT_SPLIT)

    def describe(self) -> TrainingData:
        generated = dict.fromkeys(["rows", "images"], len(self.source)) if self.sampler else {}
        return TrainingData.of(self.dataset, self.labels, TEXT_SPLIT).model_copy(update=generated)

    def write_untrained_model(self) -> None:
        """The model is built for the image phase, whose examples need more tokens."""
        later = replace(self.image_phase, folder=self.folder)
        later.write_untrained_model()
        later.close()
