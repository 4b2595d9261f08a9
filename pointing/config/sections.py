"""Pointing's own settings of a run, in sections. Each field is a flag, a YAML key and a keyword of `pointing.train`.

A field's docstring is its help text, and its row in the manual.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pointing.config.dataset_kinds import chat_datasets
from pointing.config.files import Settings
from pointing.prompts import check_prompt

Mode = Literal["point", "direct"]
Part = Literal["vision", "projector", "decoder"]
Flips = Literal["none", "horizontal", "vertical", "both"]
PointOrder = Literal["xy", "raster", "columns", "rows", "shuffled"]
Prompt = Annotated[str, AfterValidator(check_prompt)]
Fraction = Annotated[float, Field(ge=0, le=1)]

MODES: tuple[Mode, ...] = get_args(Mode)
PARTS: tuple[Part, ...] = get_args(Part)
MAX_VIEWS = 32
MAX_SCALES = 5
MIN_TILE = 8


class Section(Settings):
    """Settings that are used together. The first line of a section's docstring is its title."""

    model_config = ConfigDict(use_attribute_docstrings=True, protected_namespaces=())


class DataSettings(Section):
    """Data"""

    dataset: str | list[str] | None = None
    """A folder made by `pointing generate` or `pointing import`. Repeat the flag to mix in others, or chat data."""
    dataset_weights: list[PositiveFloat] | None = None
    """The relative share of training examples drawn from each dataset. By default, their sizes."""
    scenes: dict[str, Any] | str | None = None
    """Without --dataset, the scenes to generate: a preset, a YAML file, or '{...}', which changes the preset's."""
    max_train_count: NonNegativeInt | None = None
    """Split the dataset by count: train on at most this many objects, and test on more."""
    min_train_count: NonNegativeInt = 0
    """When splitting by count, the smallest count to train on."""
    max_test_count: NonNegativeInt | None = None
    """When splitting by count, the largest count to test on."""
    ood_dataset: str | None = None
    """When splitting by count, a second dataset that supplies test images with higher counts."""
    train_limit: PositiveInt | None = None
    """Train on only this many examples, the first of the split."""

    @property
    def names(self) -> list[str]:
        """Every dataset, in the order of `dataset_weights`."""
        return [self.dataset] if isinstance(self.dataset, str) else self.dataset or []

    @property
    def chats(self) -> list[str]:
        return chat_datasets(self.names)

    @property
    def folders(self) -> list[str]:
        """The Pointing datasets."""
        chats = self.chats
        return [name for name in self.names if name not in chats]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if file := next((name for name in self.folders if Path(name).is_file()), None):
            raise ValueError(
                f"{file} is a file, and chat data trains only beside a Pointing dataset, which is a folder from "
                "`pointing generate` or `pointing import`"
            )
        if self.dataset_weights is not None and len(self.dataset_weights) != len(self.names):
            raise ValueError(
                f"dataset_weights needs one weight for each dataset: {len(self.names)}, not {len(self.dataset_weights)}"
            )
        if self.max_train_count is None:
            if self.min_train_count or self.max_test_count is not None or self.ood_dataset:
                raise ValueError("min_train_count, max_test_count and ood_dataset need --max_train_count")
        elif not self.min_train_count <= self.max_train_count < (self.max_test_count or math.inf):
            raise ValueError("the counts must be in order: 0 <= min_train_count <= max_train_count < max_test_count")
        return self


class TraceSettings(Section):
    """Prompts and traces"""

    modes: list[Mode] = Field(default=list(MODES), min_length=1)
    """The models to train: point, direct or both."""
    trace: str = "numbered"
    """The trace format of the pointing model: a name, or your own FILE.py."""
    direct_trace: str = "direct"
    """The answer format of the direct model: a trace format without points."""
    point_order: PointOrder = "xy"
    """The order of taught points: xy (by x, then y), raster, shuffled, or by columns or rows of image tokens."""
    window: NonNegativeInt = 0
    """A sliding window over the trace: the most points that the context holds in decoding. 0 turns it off."""
    count_to: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The largest running index that is taught. By default, the largest count in text, or twice that in images."""
    prompt: Prompt | None = None
    """The pointing model's prompt. {label} stands for what is counted. By default, the dataset's or the format's."""
    direct_prompt: Prompt | None = None
    """The direct model's prompt."""
    max_length: PositiveInt | None = 8192
    """An example with more tokens is refused by name before the first step, and never cut."""

    def format_for(self, mode: str) -> str:
        return self.trace if mode == "point" else self.direct_trace

    def prompt_for(self, mode: str) -> str | None:
        return self.prompt if mode == "point" else self.direct_prompt

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.modes)) < len(self.modes):
            raise ValueError("modes must name point, direct or both, once each")
        return self


class AugmentationSettings(Section):
    """Crops and augmentation"""

    crops: bool | None = None
    """Train on random crops, and predict in tiles. It is on if --scale, --scales or --crop_size is set."""
    scale: Annotated[float, Field(ge=0.001, le=16)] | None = None
    """The factor that photos are resized by before cropping. By default, derived from the labels."""
    scales: Annotated[int, Field(ge=1, le=MAX_SCALES)] | None = None
    """The number of scales, each coarser than the last. By default, as the objects' sizes need, or 1 with --scale."""
    crop_size: Annotated[int, Field(ge=16, le=4096)] | None = None
    """The side of a crop, in pixels of the model's input. By default, derived from the labels."""
    flips: Flips = "none"
    """Random mirroring: none, horizontal, vertical or both."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    """The largest random rotation in either direction, in degrees."""
    zoom: Annotated[float, Field(ge=0, le=3)] = 0.0
    """Random zoom in or out, by a factor of up to 1 + zoom."""
    color_jitter: Fraction = 0.0
    """The strength of random changes in contrast, brightness and colour, from 0 to 1."""
    views: Annotated[int, Field(ge=1, le=MAX_VIEWS)] = 1
    """With crops, the number of mirrored and shifted views that vote on each predicted point."""

    @property
    def uses_crops(self) -> bool:
        return bool(self.crops or self.scale or self.scales or self.crop_size)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.crops is False and self.uses_crops:
            raise ValueError("scale, scales and crop_size describe crops, so they cannot go with --crops false")
        return self


class ModelSettings(Section):
    """The model"""

    model_name_or_path: str | None = None
    """A pretrained model, or a Pointing checkpoint or run to continue from. By default, a new model is built."""
    max_pixels: PositiveInt | None = None
    """Images are scaled down to at most this many pixels. The checkpoint keeps this budget."""
    freeze: list[Part] = Field(default=[])
    """Parts of the model that are not trained: vision, projector, decoder."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if set(self.freeze) == set(PARTS):
            raise ValueError("every part is frozen, so there is nothing to train")
        return self


class AidSettings(Section):
    """Aids that teach any model to point"""

    coordinate_tokens: Annotated[int, Field(ge=0, le=500)] | None = None
    """Add a token for each of this many bins on each axis. 0 writes digits. By default, the model keeps its own."""
    coordinate_smoothing: Annotated[float, Field(ge=0, le=2)] = 0.0
    """With coordinate tokens, the standard deviation of label smoothing, in bins."""
    image_token_labels: Annotated[float, Field(ge=0, le=100)] = 0.0
    """With coordinate tokens, the weight of an auxiliary loss that predicts the object under each image token."""
    image_token_dropout: Fraction = 0.0
    """With --image_token_labels, each example loses a random share of its empty image tokens, up to this one."""
    attention_loss: Annotated[float, Field(ge=0, le=100)] = 0.0
    """The weight of an auxiliary loss that makes a few heads attend to the image token of the point being written."""
    shallow_layers: NonNegativeInt = 0
    """Run only this many of the decoder's first layers, which is faster, until the last --full_depth_steps."""
    full_depth_steps: PositiveFloat = 0.05
    """With --shallow_layers, the last steps, which run every layer and train as many last ones. Below 1, a share."""
    align_projector: bool = False
    """Before training, add a heat map of the labelled objects to the image tokens, fitted by ridge regression."""
    shift_patches: bool = False
    """Shift each image cyclically by a random number of patches. A frozen tower still runs once for each image."""

    @property
    def has_soft_targets(self) -> bool:
        return bool(self.coordinate_smoothing or self.image_token_labels)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.coordinate_tokens == 1:
            raise ValueError("coordinate_tokens must be at least 2, or 0 to write digits")
        if self.image_token_dropout and not self.image_token_labels:
            raise ValueError("image_token_dropout needs image_token_labels; or set --image_token_dropout 0")
        return self


class OptimizationSettings(Section):
    """Optimisation"""

    global_batch_size: PositiveInt = 8
    """Examples in each step, over all ranks. Gradient accumulation is derived from it."""
    vision_learning_rate: NonNegativeFloat | None = None
    """The learning rate of the vision tower."""
    projector_learning_rate: NonNegativeFloat | None = None
    """The learning rate of the projector."""
    muon: bool = False
    """Optimise the hidden weight matrices with Muon, and the other weights with AdamW."""

    @property
    def part_learning_rates(self) -> dict[Part, float]:
        rates: dict[Part, float | None] = {
            "vision": self.vision_learning_rate,
            "projector": self.projector_learning_rate,
        }
        return {part: rate for part, rate in rates.items() if rate is not None}


class EvaluationSettings(Section):
    """Validation and evaluation"""

    validation_limit: PositiveInt = 200
    """The number of examples of each split that validation uses, and the most rows held out of each chat dataset."""
    eval_splits: list[str] = Field(default=[])
    """The splits to evaluate on. By default, all but the training splits and a `val` that training used."""
    eval_limit: PositiveInt | None = None
    """Evaluate on only this many examples of each split."""
    tile: Annotated[int, Field(ge=MIN_TILE)] | None = None
    """In evaluation, larger images are cut into tiles with this side in pixels, or that of whole training images."""
    radius: PositiveFloat | None = None
    """In evaluation, a point matches an object within this many pixels of its centre."""
    max_new_tokens: PositiveInt | None = None
    """The maximum length of a generated reply. By default, enough for at least 50 points."""


class ExecutionSettings(Section):
    """Running and saving

    None of these changes what a run learns or answers.
    """

    output_dir: str | None = None
    """The run folder. The same command resumes a run that was stopped."""
    save_total_limit: PositiveInt | None = 2
    """The number of resumable checkpoints that are kept while a mode trains."""
    keep_checkpoints: bool = False
    """Keep the weights saved every --save_steps, as checkpoints that can be loaded."""
    parallel_modes: bool = False
    """On a CPU with two or more threads, train both modes at the same time, each in its own process."""
    use_kernels: bool = False
    """Let transformers download optimised kernels from the Hub and run their code."""
    check_memory: bool = True
    """Refuse a run whose estimated memory exceeds the device's. With false, only warn."""
    dry_run: bool = False
    """Check the settings and the data, and estimate memory, without loading weights."""
    gpu_memory: PositiveFloat | None = None
    """With --dry_run, estimate for a GPU with this many GB and bfloat16, in place of this machine."""

    @property
    def folder(self) -> Path:
        return Path(self.output_dir or "").expanduser()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.gpu_memory and not self.dry_run:
            raise ValueError("gpu_memory describes a GPU to plan for, so it needs --dry_run")
        return self
