"""Which examples each step trains on. It depends on the seed and the global batch size, and not on the ranks."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pointing.config.run import CurriculumStage, RunConfig
from pointing.errors import UserError

_MAX_TEXT_EXAMPLES = 100_000


@dataclass(frozen=True)
class Schedule:
    """Examples of the training split are numbered first, and those of text replay after them."""

    image_examples: int
    steps: int
    images_per_step: int
    texts_per_step: int
    seed: int
    curriculum: tuple[CurriculumStage, ...] = ()
    dataset_weights: tuple[float, ...] = ()

    @classmethod
    def from_config(cls, config: RunConfig, image_examples: int) -> Self:
        images = config.examples_per_step - config.texts_per_step
        steps = config.max_steps
        if steps < 0:
            steps = math.ceil(config.num_train_epochs * image_examples / images)
        seed = config.seed if config.data_seed is None else config.data_seed
        weights = tuple(config.dataset_weights or ())
        return cls(image_examples, steps, images, config.texts_per_step, seed, config.curriculum_stages, weights)

    @property
    def text_examples(self) -> int:
        return min(self.steps * self.texts_per_step, _MAX_TEXT_EXAMPLES)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.image_examples / self.images_per_step)

    def order(self, object_counts: np.ndarray | None = None, datasets: np.ndarray | None = None) -> np.ndarray:
        """The (steps, global batch) indices of the examples to train on.

        Args:
            object_counts: The number of objects in each example. A curriculum needs it.
            datasets: The dataset that each image example came from. Dataset weights need it.
        """
        rng, examples = np.random.default_rng(self.seed), np.arange(self.image_examples + self.text_examples)

        def batches(pool: np.ndarray, steps: int, texts: int) -> np.ndarray:
            images = self.images_per_step + self.texts_per_step - texts
            is_image = pool < self.image_examples
            image_draws = self._draw_images(rng, pool[is_image], steps * images, datasets)
            text_draws = _shuffled_epochs(rng, pool[~is_image], steps * texts)
            columns = np.hstack([image_draws.reshape(steps, images), text_draws.reshape(steps, texts)])
            # Text is spread through the batch, so that every rank gets a similar share of it.
            return columns[:, _interleaving([images, texts])]

        stages = []
        for stage in self.curriculum:
            assert object_counts is not None
            texts = self.texts_per_step + (self.images_per_step if stage.text_only else 0)
            stages.append(batches(examples[object_counts <= stage.objects], int(stage.share * self.steps), texts))
        return np.vstack([*stages, batches(examples, self.steps - sum(map(len, stages)), self.texts_per_step)])

    def _draw_images(
        self, rng: np.random.Generator, pool: np.ndarray, draws: int, datasets: np.ndarray | None
    ) -> np.ndarray:
        """With weights, each dataset gets its exact share of the draws, spread evenly, and has its own epochs."""
        if len(self.dataset_weights) < 2 or not len(pool):
            return _shuffled_epochs(rng, pool, draws)
        assert datasets is not None
        present = np.unique(datasets[pool])
        weights = np.array(self.dataset_weights)[present]
        counts = np.diff(np.rint(draws * weights.cumsum() / weights.sum()), prepend=0).astype(int).tolist()
        parts = [
            _shuffled_epochs(rng, pool[datasets[pool] == dataset], count)
            for dataset, count in zip(present, counts, strict=True)
        ]
        return np.concatenate(parts)[_interleaving(counts)]


def _interleaving(counts: list[int]) -> np.ndarray:
    """The permutation that spreads consecutive groups of these sizes evenly among each other."""
    return np.concatenate([np.linspace(0, 1, count, endpoint=False) for count in counts]).argsort(kind="stable")


def _shuffled_epochs(rng: np.random.Generator, pool: np.ndarray, draws: int) -> np.ndarray:
    """`draws` examples from `pool`, which is shuffled again for each epoch."""
    if not draws:
        return pool[:0]
    if not len(pool):
        raise UserError(
            "no training example has few enough objects for a stage of the curriculum; set --curriculum null"
        )
    return np.concatenate([rng.permutation(pool) for _ in range(math.ceil(draws / len(pool)))])[:draws]


def epoch_numbers(order: np.ndarray) -> np.ndarray:
    """For each entry of `order`, how many times its example has been drawn before."""
    draws = order.ravel()
    by_example = draws.argsort(kind="stable")
    epochs = np.empty_like(draws)
    epochs[by_example] = np.arange(len(draws)) - np.searchsorted(draws[by_example], draws[by_example])
    return epochs.reshape(order.shape)
