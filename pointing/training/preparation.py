"""The work done once before training: indexing the examples, building a new model, and checking every example."""

import itertools
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pointing.atomic import atomic_output, remove
from pointing.config import Settings, read_json, validate_as
from pointing.config.run import RunConfig
from pointing.console import progress, warn
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.errors import UserError
from pointing.models.chat import Chat
from pointing.models.loading import load_family
from pointing.prompts import PROMPT_KEYS, fill_prompt
from pointing.runs.checkpoint import CropSettings, TrainingData, find_checkpoints, resolve_checkpoint
from pointing.traces import trace_format
from pointing.training.adapting import check_aids, needs_adapting, save_adapted_processor, save_adapted_weights
from pointing.training.data.auxiliary import AuxiliarySignals
from pointing.training.data.conversations import Conversations, PromptStyle
from pointing.training.data.crops import choose_crops
from pointing.training.data.feature_cache import FeatureCache
from pointing.training.data.schedule import Schedule, epoch_numbers
from pointing.training.data.sources import GeneratedSource, Sampler, Source, StoredSource, write_store
from pointing.training.data.targets import SoftTargets
from pointing.training.data.training_set import Lengths, TokenizedExample, TrainingSet, check_examples
from pointing.training.integrity import MANIFEST_NAME, damaged_file, write_manifest
from pointing.training.untrained import build_untrained_model
from pointing.transforms import Augmentation

_SUMMARY, _CROPS, _UNTRAINED, _ADAPTED = "summary.json", "crops.json", "untrained", "adapted"


@dataclass(frozen=True)
class TrainingSplit:
    """The split to train on. With a `sampler`, the dataset holds only its first examples, and any can be generated."""

    dataset: Dataset
    name: str = "train"
    sampler: Sampler | None = None
    limit: int | None = None
    """How many of a stored split's examples are used."""

    def __len__(self) -> int:
        return self.sampler.rows(self.name) if self.sampler else self.dataset.rows(self.name, self.limit)


class Summary(Settings):
    """What checking every example found."""

    training_data: TrainingData
    lengths: dict[str, Lengths]
    """By mode."""


@dataclass(frozen=True)
class PreparedData:
    """The training data of a run, read from the files that `prepare` writes in `folder` for all ranks and modes."""

    config: RunConfig
    folder: Path
    split: TrainingSplit

    def given_model(self, mode: str = "point") -> str:
        """The model that the config names or describes. If it names a run, each mode continues its own checkpoint."""
        if (name := self.config.model_name_or_path) is None:
            return str(self.folder / _UNTRAINED)
        return str(Path(name, mode) if Path(name, mode) in find_checkpoints(name) else resolve_checkpoint(name))

    def initial_model(self, mode: str = "point") -> str:
        """The model that a mode starts from: the given one, with any coordinate tokens and its projector aligned."""
        return str(self.adapted_folder(mode)) if self.is_adapted else self.given_model(mode)

    @property
    def is_adapted(self) -> bool:
        return (self.folder / _ADAPTED).exists()

    def adapted_folder(self, mode: str) -> Path:
        """Modes that are given the same model share one."""
        return self.folder / _ADAPTED / ("point" if self.given_model(mode) == self.given_model() else mode)

    @property
    def features(self) -> FeatureCache:
        return FeatureCache(self.folder / "features")

    @cached_property
    def chat(self) -> Chat:
        return Chat(load_family(self.initial_model(), self.config.max_pixels, self.config.model_revision))

    @property
    def packs(self) -> bool:
        """Whether batches take the fast path."""
        return self.config.packs and self.chat.family.has_fast_path

    @cached_property
    def summary(self) -> Summary:
        return validate_as(Summary, read_json(self.folder / _SUMMARY), self.folder / _SUMMARY)

    @cached_property
    def crops(self) -> CropSettings | None:
        path = self.folder / _CROPS
        return validate_as(CropSettings, read_json(path), path) if path.exists() else None

    @cached_property
    def conversations(self) -> Conversations:
        return replace(self.conversations_without_model, family=self.chat.family)

    @cached_property
    def conversations_without_model(self) -> Conversations:
        """These supply the vocabulary of a new model, so they cannot depend on one."""
        config, dataset = self.config, self.split.dataset
        augmentation = Augmentation(config.flips, config.rotation, config.zoom, config.color_jitter)
        if self.crops:
            augmentation = replace(augmentation, crop_size=self.crops.crop_size, scale=self.crops.scale)
        return Conversations(
            dataset,
            self._source(self.split.name),
            self._source(TEXT_SPLIT) if TEXT_SPLIT in dataset.splits else None,
            config.seed,
            AuxiliarySignals(
                config.counting_on,
                config.count_to,
                config.fillers,
                config.window,
                config.image_token_dropout,
                config.shift_patches,
            ),
            augmentation,
            config.point_order,
            family=None,
        )

    @property
    def schedule(self) -> Schedule:
        return Schedule.from_config(self.config, len(self.conversations.source))

    @cached_property
    def order(self) -> np.ndarray:
        """(steps, global batch): the index of each example that is trained on."""
        schedule, conversations = self.schedule, self.conversations
        object_counts = conversations.object_counts(schedule.text_examples) if schedule.curriculum else None
        return schedule.order(object_counts, conversations.source.dataset_indices())

    @property
    def checked_examples(self) -> int:
        """How many examples are checked before training: all or, with a sampler, those that the dataset holds."""
        return self.split.dataset.rows(self.split.name) if self.split.sampler else len(self.conversations.source)

    def training_set(self, mode: str) -> TrainingSet:
        config, soft_targets = self.config, None
        if config.coordinate_smoothing or config.image_token_labels:
            trace, is_search = trace_format(config.trace), self.conversations.source[0].example.is_search
            soft_targets = SoftTargets(
                self.chat, config.coordinate_smoothing, config.image_token_labels, trace, is_search
            )
        style = PromptStyle.from_config(config, mode)
        supervises_attention = bool(config.attention_loss) and style.format.has_points
        limit = config.max_length or 2**31
        return TrainingSet(self.conversations, style, self.chat, limit, soft_targets, supervises_attention)

    def longest(self, mode: str) -> TokenizedExample:
        return self.training_set(mode).get(*self.summary.lengths[mode].longest)

    def close(self) -> None:
        for source in (self.conversations_without_model.source, self.conversations_without_model.text_source):
            if isinstance(source, StoredSource):
                source.close()

    def _source(self, split: str) -> Source:
        if self.split.sampler:
            return GeneratedSource(self.split.sampler, split)
        crops = None if split == TEXT_SPLIT else self.crops
        with_other_objects = bool(self.config.image_token_labels or self.config.align_projector)
        return StoredSource(self.folder / f"{split}.sqlite", crops, with_other_objects)


def prepare(prepared: PreparedData, main_config: RunConfig | None = None) -> None:
    """Write `prepared.folder`, unless it is already complete and undamaged.

    For an early phase of a run, `main_config` is the config of the main phase, which a new model is built for.
    """
    if (prepared.folder / MANIFEST_NAME).exists():
        if (damaged := damaged_file(prepared.folder, MANIFEST_NAME)) is None:
            return
        warn(f"{damaged} is damaged, so the training data is prepared again")
        remove(prepared.folder)
    config, split, dataset = prepared.config, prepared.split, prepared.split.dataset
    labels = dataset.label_counts(split.name)
    for mode in config.modes:
        if len(labels) > 1 and "{label}" not in PromptStyle.from_config(config, mode).prompt:
            raise UserError(
                f"{dataset.folder} asks about {len(labels)} labels, but the {mode} prompt does not say which: "
                f"put {{label}} in --{PROMPT_KEYS[mode]}"
            )
    with atomic_output(prepared.folder) as folder:
        folder.mkdir()
        draft = replace(prepared, folder=folder)
        if config.uses_crops:
            if split.sampler:
                raise UserError("crops need a stored dataset; give --dataset, or set --crops false")
            crops = choose_crops(config, dataset, draft.chat.family if config.model_name_or_path else None)
            (folder / _CROPS).write_text(crops.model_dump_json(), encoding="utf-8")
        if not split.sampler:
            _write_stores(draft)
        if (prepared.folder / _UNTRAINED).exists():
            # A run from the first release, whose unfinished checkpoints were trained with this vocabulary.
            shutil.copytree(prepared.folder / _UNTRAINED, folder / _UNTRAINED)
        elif not config.model_name_or_path:
            main = PreparedData(main_config or config, folder, replace(split, name="train"))
            build_untrained_model(folder / _UNTRAINED, main.config, main.conversations_without_model)
            main.close()
        check_aids(config, draft.chat.family)
        adapted = {}
        if needs_adapting(config, draft.chat.family):
            adapted = {draft.adapted_folder(mode): draft.given_model(mode) for mode in ("point", *config.modes)}
            for target, model in adapted.items():
                save_adapted_processor(model, target, config, draft.conversations.count_to)
            draft.close()
            draft = replace(draft)
        lengths = _check_training_examples(draft)
        _check_test_examples(draft)
        for target, model in () if config.dry_run else adapted.items():
            save_adapted_weights(model, target, config, draft.conversations.source, draft.features)
        training_data = TrainingData.of(dataset, labels, split.name)
        if split.sampler or config.train_limit:
            rows = dataset.examples(split.name, len(split), images=False)
            images = len(split) if split.sampler else len({row.image_id for row in rows})
            training_data = training_data.model_copy(update={"rows": len(split), "images": images})
        summary = Summary(training_data=training_data, lengths=lengths)
        (folder / _SUMMARY).write_text(summary.model_dump_json(), encoding="utf-8")
        draft.close()
        write_manifest(folder, MANIFEST_NAME)
        for outdated in prepared.folder.glob("[!.]*"):
            remove(outdated)


def _write_stores(prepared: PreparedData) -> None:
    dataset = prepared.split.dataset
    for name in {"train", TEXT_SPLIT} & set(dataset.splits):
        rows = dataset.rows(name, prepared.config.train_limit)
        examples = progress(dataset.examples(name, rows), f"index {name}", total=rows, unit="examples")
        crops = None if name == TEXT_SPLIT else prepared.crops
        write_store(prepared.folder / f"{name}.sqlite", examples, crops, dataset.card.source.get("mixture", ()))


def _check_training_examples(prepared: PreparedData) -> dict[str, Lengths]:
    """Check each example's first draw and, if that comes near the length limit, every draw that will be trained on."""
    config, sampler = prepared.config, prepared.split.sampler
    sets: dict[str, TrainingSet] = {mode: prepared.training_set(mode) for mode in config.modes}
    first_text, texts = len(prepared.conversations.source), prepared.schedule.text_examples
    texts = min(texts, prepared.checked_examples) if sampler else texts
    indices = np.concatenate([np.arange(prepared.checked_examples), first_text + np.arange(texts)])
    lengths = check_examples(sets, indices, np.zeros_like(indices))
    draws_differ = config.counting_on or config.window or config.text_replay or config.uses_crops or sampler
    longest = max(max(mode_lengths.totals) for mode_lengths in lengths.values())
    if draws_differ and config.max_length and 2 * longest > config.max_length:
        return check_examples(sets, prepared.order.ravel(), epoch_numbers(prepared.order).ravel())
    return lengths


def _check_test_examples(prepared: PreparedData) -> None:
    """An example that the model cannot be asked about should be found before training, not after it."""
    config, dataset, crops = prepared.config, prepared.split.dataset, prepared.crops
    prompts = [PromptStyle.from_config(config, mode).prompt for mode in config.modes]
    for split in dataset.test_splits(config.eval_splits, or_train=True):
        for example, prompt in itertools.product(dataset.examples(split, config.eval_limit, images=False), prompts):
            size = (crops.crop_size, crops.crop_size) if crops else example.size
            try:
                # A text-only example has no size, or one that only gives its points a frame.
                prepared.chat.prompt_ids(
                    fill_prompt(prompt, example.query, example.text), size if all(example.size) else None
                )
            except UserError as error:
                raise UserError(f"{dataset.folder}, row {example.id}: {error}") from None
