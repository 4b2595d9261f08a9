"""`PreparedData`: a run's training examples and the model that it starts from, as every rank and mode reads them."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field

from pointing.config import Settings, read_json, validate_as
from pointing.config.run import RunConfig
from pointing.console import progress
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.models import Family
from pointing.models.chat import Chat
from pointing.models.loading import adapter_folder, load_family
from pointing.runs.checkpoint import ChatLoss, TrainingData, find_checkpoints, read_info, resolve_checkpoint
from pointing.runs.folder import saved_checkpoints
from pointing.traces import trace_format
from pointing.training.data.chat_source import ChatSource, write_chat_store
from pointing.training.data.conversations import Conversations, ConversationSource, PromptStyle
from pointing.training.data.crops import CropGeometry, choose_crops
from pointing.training.data.feature_cache import FeatureCache
from pointing.training.data.schedule import Schedule
from pointing.training.data.sources import Source, StoredSource, write_store
from pointing.training.data.targets import SoftTargets
from pointing.training.data.training_set import Lengths, TokenizedExample, TrainingSet
from pointing.transforms import Augmentation, CropSettings

SUMMARY_NAME = "summary.json"
_CROPS, _ADAPTED, _CHATS = "crops.json", "adapted", "chat.sqlite"
_PYRAMID_LABEL_WEIGHT = 4
"""In a pyramid an object is up to five tokens wide, and its exact centre is hard to learn. Its whole body is therefore
labelled, and with this many times the weight."""


class Summary(Settings):
    """What checking every example found."""

    training_data: TrainingData
    lengths: dict[str, Lengths]
    """By mode."""
    chat_lengths: Lengths | None = None
    chat_loss: dict[str, ChatLoss] = Field(default={})
    """By mode, before training."""


@dataclass(frozen=True)
class PreparedData:
    """The training data of a run. Most of it is read from the files that `prepare` writes in `folder`."""

    config: RunConfig
    dataset: Dataset
    folder: Path

    def given_model(self, mode: str = "point") -> str:
        """The model that the config names. If it names a run, each mode continues its own checkpoint."""
        name = self.config.model.model_name_or_path
        assert name
        return str(Path(name, mode) if Path(name, mode) in find_checkpoints(name) else resolve_checkpoint(name))

    def initial_model(self, mode: str = "point") -> str:
        """The model that a mode starts from: the given one, with any coordinate tokens and its projector aligned."""
        return str(self.adapted_folder(mode)) if self.is_adapted else self.given_model(mode)

    def starting_weights(self, mode: str) -> str:
        """Where a mode's first weights are loaded from."""
        return self.initial_model(mode)

    def continued_adapter(self, mode: str) -> Path | None:
        """With LoRA, the adapter that trains on, if the initial model is one."""
        trl = self.config.trl
        return adapter_folder(self.initial_model(mode), trl.model_revision) if trl.use_peft else None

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
        return Chat(load_family(self.initial_model(), self.config.model.max_pixels, self.config.trl.model_revision))

    @property
    def packs(self) -> bool:
        """Whether batches take the fast path."""
        return self.config.packs and self.chat.family.has_fast_path

    @cached_property
    def summary(self) -> Summary:
        return validate_as(Summary, read_json(self.folder / SUMMARY_NAME), self.folder / SUMMARY_NAME)

    @cached_property
    def crops(self) -> CropSettings | None:
        path = self.folder / _CROPS
        return validate_as(CropSettings, read_json(path), path) if path.exists() else None

    @property
    def rows(self) -> int:
        """How many rows of the dataset are trained on."""
        return self.dataset.rows("train", self.config.data.train_limit)

    @cached_property
    def labels(self) -> Counter[str]:
        """How many training rows ask about each label."""
        return self.dataset.label_counts("train")

    @cached_property
    def has_only_questions(self) -> bool:
        """Whether every training row has a question of its own."""
        return all(row.question is not None for row in self.dataset.examples("train", images=False))

    @property
    def count_to(self) -> int:
        """The largest running index that training teaches."""
        splits = self.dataset.card.splits
        usual = splits[TEXT_SPLIT].max_count if TEXT_SPLIT in splits else 2 * splits["train"].max_count
        return self.config.traces.count_to or max(1, usual)

    @cached_property
    def source(self) -> Source:
        aids = self.config.aids
        with_other_objects = bool(aids.image_token_labels or aids.align_projector)
        return StoredSource(self.folder / "train.sqlite", self.crops, with_other_objects)

    @cached_property
    def chat_source(self) -> ChatSource | None:
        """The chat rows, whose indices follow those of `source`."""
        return ChatSource(self.folder / _CHATS, len(self.source)) if (self.folder / _CHATS).exists() else None

    @property
    def augmentation(self) -> Augmentation:
        settings = self.config.augmentation
        whole = Augmentation(settings.flips, settings.rotation, settings.zoom, settings.color_jitter)
        return replace(whole, crop_size=self.crops.crop_size, scale=self.crops.scale) if self.crops else whole

    @cached_property
    def conversations(self) -> ConversationSource:
        return self.conversations_of(self.source, self.chat.family)

    def conversations_of(self, source: Source, family: Family | None) -> Conversations:
        config, max_counted = self.config, max(1, self.count_to - self.dataset.card.splits["train"].max_count)
        return Conversations(
            source, config.trl.seed, config.traces, config.aids, self.augmentation, max_counted, family
        )

    @property
    def schedule(self) -> Schedule:
        return Schedule.from_config(
            self.config, self.chat_source.indices.stop if self.chat_source else len(self.source)
        )

    @cached_property
    def order(self) -> np.ndarray:
        """(steps, global batch): the index of each example that is trained on."""
        datasets = self.source.dataset_indices()
        if self.chat_source:
            of_chats = self.chat_source.dataset_indices()
            places = np.setdiff1d(np.arange(len(self.config.data.names)), of_chats)
            # A single dataset has one weight, even if it was made as a mixture.
            datasets = np.concatenate([places[datasets.clip(max=len(places) - 1)], of_chats])
        return self.schedule.order(datasets)

    @property
    def checked_indices(self) -> np.ndarray:
        """The examples that are checked before training."""
        return np.arange(len(self.source))

    def style(self, mode: str) -> PromptStyle:
        """The mode's format, with the prompt of the settings, or else of the dataset, or else the default one."""
        traces = self.config.traces
        prompts = traces.prompt_for(mode), self.dataset.prompt(mode), self.default_prompt(mode)
        return PromptStyle(trace_format(traces.format_for(mode)), next(text for text in prompts if text is not None))

    def default_prompt(self, mode: str) -> str:
        return trace_format(self.config.traces.format_for(mode)).prompt

    def training_set(self, mode: str) -> TrainingSet:
        aids, traces, style, soft_targets = self.config.aids, self.config.traces, self.style(mode), None
        if aids.has_soft_targets:
            trace, sample = trace_format(traces.trace), self.source[0].example
            in_pyramid = bool(self.crops and self.crops.pyramid)
            weight = aids.image_token_labels * (_PYRAMID_LABEL_WEIGHT if in_pyramid else 1)
            soft_targets = SoftTargets(self.chat, aids.coordinate_smoothing, weight, trace, sample, in_pyramid)
        supervises_attention = bool(aids.attention_loss) and style.format.has_points
        limit = traces.max_length or 2**31
        return TrainingSet(
            self.conversations, style, self.chat, limit, soft_targets, supervises_attention, self.chat_source
        )

    def longest(self, mode: str) -> TokenizedExample:
        kinds = filter(None, (self.summary.lengths[mode], self.summary.chat_lengths))
        return self.training_set(mode).get(*max(kinds, key=lambda lengths: max(lengths.totals)).longest)

    def describe(self) -> TrainingData:
        """What a checkpoint records of the examples that it was trained on."""
        described = TrainingData.of(self.dataset, self.labels)
        if not self.config.data.train_limit:
            return described
        images = {row.image_id for row in self.dataset.examples("train", self.rows, images=False)}
        return described.model_copy(update={"rows": self.rows, "images": len(images)})

    @property
    def crop_geometry(self) -> CropGeometry:
        return CropGeometry.of(self.chat.family, self.config.augmentation.crop_size)

    def write_inputs(self, earlier: Path) -> None:
        """Write what examples are read from. `earlier` is the folder that this one replaces, which may not exist."""
        if self.config.augmentation.uses_crops:
            # A run that has begun keeps its crops, even if this release would derive others.
            begun = (info.crops for path in saved_checkpoints(self.config.folder) if (info := read_info(path)))
            crops = next(begun, None) or choose_crops(
                self.config.augmentation, self.dataset, self.rows, self.crop_geometry, "direct" not in self.config.modes
            )
            (self.folder / _CROPS).write_text(crops.model_dump_json(), encoding="utf-8")
        self.write_store("train", self.crops)
        data = self.config.data
        if chats := {place: name for place, name in enumerate(data.names) if name in data.chats}:
            write_chat_store(self.folder / _CHATS, chats, self.config.evaluation.validation_limit)

    def write_store(self, split: str, crops: CropSettings | None) -> None:
        rows = self.dataset.rows(split, self.config.data.train_limit)
        examples = progress(self.dataset.examples(split, rows), f"index {split}", total=rows, unit="examples")
        write_store(self.folder / f"{split}.sqlite", examples, crops, self.dataset.card.source.get("mixture", ()))

    def close(self) -> None:
        if self.chat_source:
            self.chat_source.close()
        self.source.close()
