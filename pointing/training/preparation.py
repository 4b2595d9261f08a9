"""Everything that is done once, before any training: the stores, the starting model, and a check of every example."""

import itertools
import shutil
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pointing.atomic import atomic_output, remove
from pointing.config import Settings, read_json, validate_as
from pointing.console import progress
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.errors import UserError
from pointing.models.chat import Chat
from pointing.models.loading import load_family
from pointing.prompts import PROMPT_KEYS, fill_prompt
from pointing.runs.checkpoint import CropSettings, TrainingData
from pointing.training.data.auxiliary import AuxiliarySignals
from pointing.training.data.conversations import Conversations
from pointing.training.data.crops import choose_crops
from pointing.training.data.schedule import Schedule, epoch_numbers
from pointing.training.data.sources import GeneratedSource, Sampler, Source, StoredSource, write_store
from pointing.training.data.targets import SoftTargets
from pointing.training.data.training_set import Lengths, TokenizedExample, TrainingSet, check_examples
from pointing.training.run_config import RunConfig
from pointing.training.untrained import build_untrained_model

_SUMMARY, _CROPS, _UNTRAINED = "summary.json", "crops.json", "untrained"


@dataclass(frozen=True)
class TrainingSplit:
    """A split of a dataset. With a `sampler`, the dataset holds only its first rows, and any row can be generated."""

    dataset: Dataset
    split: str = "train"
    sampler: Sampler | None = None

    @property
    def count(self) -> int:
        return (self.sampler or self.dataset).rows(self.split)


class Summary(Settings):
    """What the check of every example found."""

    training_data: TrainingData
    lengths: dict[str, Lengths]
    """By mode."""


@dataclass(frozen=True)
class PreparedData:
    """The training data of a run, read from the files in `folder` that `prepare` writes for all ranks and modes."""

    config: RunConfig
    folder: Path
    rows: TrainingSplit

    @property
    def model(self) -> str:
        return self.config.model.model_name_or_path or str(self.folder / _UNTRAINED)

    @cached_property
    def chat(self) -> Chat:
        return Chat(load_family(self.model, self.config.run.max_pixels, self.config.model.model_revision))

    @cached_property
    def summary(self) -> Summary:
        return validate_as(Summary, read_json(self.folder / _SUMMARY), self.folder / _SUMMARY)

    @cached_property
    def crops(self) -> CropSettings | None:
        path = self.folder / _CROPS
        return validate_as(CropSettings, read_json(path), path) if path.exists() else None

    @cached_property
    def conversations(self) -> Conversations:
        return replace(self.plain_conversations, family=self.chat.family)

    @cached_property
    def plain_conversations(self) -> Conversations:
        """The conversations as far as they can be known without a model."""
        run, dataset = self.config.run, self.rows.dataset
        return Conversations(
            dataset,
            self._source(self.rows.split),
            self._source(TEXT_SPLIT) if TEXT_SPLIT in dataset.splits else None,
            self.config["seed"],
            AuxiliarySignals(run.counting_on, run.count_to, run.fillers),
            run.augmentation(self.crops),
            run.point_order,
            family=None,
        )

    @property
    def schedule(self) -> Schedule:
        return self.config.schedule(len(self.conversations.source))

    @cached_property
    def order(self) -> np.ndarray:
        """(steps, global batch): the index of each example that is trained on."""
        schedule = self.schedule
        return schedule.order(self.conversations.object_counts(schedule.text_rows) if schedule.curriculum else None)

    @property
    def checked_rows(self) -> int:
        """The examples that are checked before training: all, or of generated ones those that the dataset holds."""
        return self.rows.dataset.rows(self.rows.split) if self.rows.sampler else len(self.conversations.source)

    def training_set(self, mode: str) -> TrainingSet:
        run, soft_targets = self.config.run, None
        if run.coordinate_smoothing or run.image_token_labels:
            soft_targets = SoftTargets(self.chat, run.coordinate_smoothing, run.image_token_labels)
        max_length = self.config["max_length"] or 2**31
        return TrainingSet(self.conversations, run.style(mode), self.chat, max_length, soft_targets)

    def longest(self, mode: str) -> TokenizedExample:
        return self.training_set(mode).get(*self.summary.lengths[mode].longest)

    def close(self) -> None:
        for source in (self.plain_conversations.source, self.plain_conversations.text_source):
            if isinstance(source, StoredSource):
                source.close()

    def _source(self, split: str) -> Source:
        if self.rows.sampler:
            return GeneratedSource(self.rows.sampler, split)
        crops = None if split == TEXT_SPLIT else self.crops
        return StoredSource(self.folder / f"{split}.sqlite", crops, bool(self.config.run.image_token_labels))


def prepare(prepared: PreparedData, model_config: RunConfig | None = None) -> None:
    """Write `prepared.folder`, unless it is there.

    `model_config` has the settings that a model from scratch is built for, if they are those of a later phase.
    """
    if (prepared.folder / _SUMMARY).exists():
        return
    with atomic_output(prepared.folder) as folder:
        folder.mkdir()
        draft, config, dataset = replace(prepared, folder=folder), prepared.config, prepared.rows.dataset
        if config.run.uses_crops:
            if prepared.rows.sampler:
                raise UserError("crops need a stored dataset; give --dataset, or set --crops false")
            crops = choose_crops(config, dataset, draft.chat.family if config.model.model_name_or_path else None)
            (folder / _CROPS).write_text(crops.model_dump_json(), encoding="utf-8")
        labels = _write_stores(draft)
        for mode in config.run.modes:
            if len(labels) > 1 and "{label}" not in config.run.style(mode).prompt:
                raise UserError(
                    f"{dataset.folder} asks about {len(labels)} labels, but the {mode} prompt does not say which: "
                    f"put {{label}} in --{PROMPT_KEYS[mode]}"
                )
        if (prepared.folder / _UNTRAINED).exists():
            # A run from the first release, whose unfinished checkpoints were trained with this vocabulary.
            shutil.copytree(prepared.folder / _UNTRAINED, folder / _UNTRAINED)
        elif not config.model.model_name_or_path:
            main = PreparedData(model_config or config, folder, replace(draft.rows, split="train"))
            build_untrained_model(folder / _UNTRAINED, main.config, main.plain_conversations)
            main.close()
        lengths = _check_training_examples(draft)
        _check_test_rows(draft)
        described = TrainingData.of(dataset, labels, prepared.rows.split)
        if prepared.rows.sampler:
            described = described.model_copy(update={"rows": prepared.rows.count, "images": prepared.rows.count})
        summary = Summary(training_data=described, lengths=lengths)
        (folder / _SUMMARY).write_text(summary.model_dump_json(), encoding="utf-8")
        draft.close()
        remove(prepared.folder)


def _write_stores(prepared: PreparedData) -> Counter[str]:
    """Returns how many rows of the training split ask about each label."""
    dataset, split = prepared.rows.dataset, prepared.rows.split
    for name in () if prepared.rows.sampler else {"train", TEXT_SPLIT} & set(dataset.splits):
        examples = progress(dataset.examples(name), f"index {name}", total=dataset.rows(name), unit="rows")
        write_store(prepared.folder / f"{name}.sqlite", examples, None if name == TEXT_SPLIT else prepared.crops)
    return dataset.label_counts(split)


def _check_training_examples(prepared: PreparedData) -> dict[str, Lengths]:
    """Check each example's first draw and, if that comes near the length limit, every draw that will be trained on."""
    sets = {mode: prepared.training_set(mode) for mode in prepared.config.run.modes}
    first_text, texts = len(prepared.conversations.source), prepared.schedule.text_rows
    texts = min(texts, prepared.checked_rows) if prepared.rows.sampler else texts
    indices = np.concatenate([np.arange(prepared.checked_rows), first_text + np.arange(texts)])
    lengths = check_examples(sets, indices, np.zeros_like(indices))
    run, max_length = prepared.config.run, prepared.config["max_length"] or 2**31
    varies = run.counting_on or run.text_replay or run.uses_crops or prepared.rows.sampler
    if varies and any(2 * max(own.totals) > max_length for own in lengths.values()):
        return check_examples(sets, prepared.order.ravel(), epoch_numbers(prepared.order).ravel())
    return lengths


def _check_test_rows(prepared: PreparedData) -> None:
    """A row that the model cannot be asked about should not come to light only after training."""
    run, dataset, crops = prepared.config.run, prepared.rows.dataset, prepared.crops
    prompts = [run.style(mode).prompt for mode in run.modes]
    for split in dataset.test_splits(run.eval_splits, or_train=True):
        for row, prompt in itertools.product(dataset.examples(split, run.eval_limit, images=False), prompts):
            size = (crops.crop_size, crops.crop_size) if crops else row.size
            try:
                # Text has no size, or else one that only says where its points are.
                prepared.chat.prompt_ids(fill_prompt(prompt, row.query, row.text), size if all(row.size) else None)
            except UserError as error:
                raise UserError(f"{dataset.folder}, row {row.id}: {error}") from None
