"""`pointing.json`: the settings that a checkpoint was trained with, and a summary of its training data."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pointing.atomic import write_json
from pointing.config import FORMAT_VERSION, Settings, read_versioned_json, validate_as
from pointing.config.sections import MODES, PointOrder
from pointing.dataset import Dataset
from pointing.dataset.reading import TEXT_SPLIT
from pointing.errors import UserError
from pointing.example import Size
from pointing.images import decode_image
from pointing.images.appearance import Appearance
from pointing.scoring.intervals import CountErrors
from pointing.transforms import CropSettings

_SAMPLE = 100
_MAX_LABELS = 1000
_COLOR_TOLERANCE = 16


class TrainingData(Settings):
    source: dict[str, Any]
    """How the dataset was made, as in its card."""
    images: int
    rows: int
    min_count: int
    max_count: int
    labels: list[str]
    """The labels, the most frequent first."""
    sizes: list[Size]
    backdrop: tuple[list[int], list[int]]
    """The lowest and highest `backdrop` values. They and `sizes` come from the first training images."""
    text_counts: tuple[int, int] | None = None
    """The smallest and the largest count in the dataset's text-only training split."""

    @classmethod
    def of(cls, dataset: Dataset, labels: Counter[str], split: str = "train", sampled: str = "train") -> "TrainingData":
        """The counts are those of `split`, and the sizes and the backdrop those of the first images of `sampled`."""
        sizes, backdrops = set(), []
        for example in dataset.examples(sampled, _SAMPLE):
            if example.image is not None:
                sizes.add(example.size)
                backdrops.append(backdrop(decode_image(example.image, example.id)))
        text = dataset.card.splits.get(TEXT_SPLIT)
        return cls(
            text_counts=(text.min_count, text.max_count) if text else None,
            source=dataset.card.source,
            labels=[label for label, _ in labels.most_common(_MAX_LABELS)],
            sizes=sorted(sizes),
            backdrop=(np.min(backdrops, 0).tolist(), np.max(backdrops, 0).tolist()) if backdrops else ([], []),
            **dataset.card.splits[split].model_dump(),
        )

    @property
    def background(self) -> str | None:
        """The background as `#rrggbb`, if it is one colour in all training images."""
        colors = np.reshape(self.backdrop, (-1, 3))
        if not len(colors) or np.ptp(colors, axis=0).max() > _COLOR_TOLERANCE:
            return None
        return "#{:02x}{:02x}{:02x}".format(*np.median(colors, axis=0).astype(int))

    def differences(self, image: Image.Image) -> list[str]:
        """The ways in which an image is unlike the training scenes, as phrases. Empty if none shows."""
        found = []
        if self.sizes and image.size not in self.sizes:
            found.append("the image is {}x{}, not {}x{}".format(*image.size, *self.sizes[0]))
        colors, (low, high) = backdrop(image), np.array(self.backdrop)
        if self.sizes and np.abs(colors - colors.clip(low, high)).max() > _COLOR_TOLERANCE:
            found.append("the background differs")
        return found


def backdrop(image: Image.Image) -> np.ndarray:
    """The median red, green and blue of each quarter of the image: its background, unless objects crowd it out."""
    pixels = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST))
    quarters = pixels.reshape(2, 32, 2, 32, 3).transpose(0, 2, 4, 1, 3).reshape(12, 1024)
    # A stable sort of bytes is a radix sort, which is several times as fast as `np.median`.
    return np.sort(quarters, kind="stable")[:, 511:513].sum(1, dtype=int) // 2


INFO_NAME = "pointing.json"
LOG_NAME = "training_log.json"


class BestCheckpoint(Settings):
    """The validation result that a checkpoint was selected by."""

    metric: str
    value: float
    step: int


class ChatLoss(Settings):
    """The mean cross-entropy, in nats, of the assistant's tokens in the held-out chat rows."""

    rows: int
    before: float
    after: float | None = None
    """None until training has finished."""


class CheckpointInfo(Settings):
    """The content of `pointing.json`."""

    format_version: int = FORMAT_VERSION
    trace: str
    frame: str | None
    prompt: str
    max_pixels: int | None
    """Images are scaled down to at most this many pixels. None means the processor's own limit."""
    dtype: str
    batch_size: int
    max_new_tokens: int
    seed: int
    base_model: str | None
    """The model that training started from, or None for a model trained from scratch."""
    aids: dict[str, float]
    """The auxiliary training signals, each with its strength."""
    training_data: TrainingData
    crops: CropSettings | None = None
    """How photos are cropped, or None for a model that was trained on whole images."""
    min_confidence: dict[str, float] | None = None
    """For each label, the confidence threshold that did best on the validation split."""
    count_errors: dict[str, CountErrors] | None = None
    """For each label that has enough validation photos, its errors there at that threshold."""
    appearance: Appearance | None = None
    """What the training photos look like."""

    model_type: str | None = None
    point_order: PointOrder | None = None
    """The model's type and the order of its points. Checkpoints of the first release record neither."""
    window: int = 0
    """The most points that the context holds in decoding, or 0 for no sliding window."""
    rewards: list[str] | None = None
    """Set if the last stage of training was GRPO."""
    best: BestCheckpoint | None = None
    """Set if these weights were selected on the validation split."""
    chat_loss: ChatLoss | None = None
    """Set if chat data was mixed in."""

    def save(self, folder: Path) -> None:
        write_json(folder / INFO_NAME, self.model_dump(mode="json"))


def read_info(model: str | Path) -> CheckpointInfo | None:
    """Read a checkpoint's `pointing.json`. Returns None for a model that Pointing did not train."""
    path = Path(model, INFO_NAME)
    return validate_as(CheckpointInfo, read_versioned_json(path), path) if path.is_file() else None


def find_checkpoints(run: str | os.PathLike[str]) -> list[Path]:
    """The finished checkpoints in a run folder. Empty for anything else."""
    return [Path(run, mode) for mode in MODES if Path(run, mode, INFO_NAME).is_file()]


def resolve_checkpoint(model: str | os.PathLike[str]) -> str | Path:
    """For a run, its pointing model, or else its direct one. A checkpoint or a Hub name is returned as it is."""
    if not isinstance(model, str | os.PathLike):
        raise UserError(f"a model must be a checkpoint folder, a run or a Hub name, not {type(model).__name__}")
    return next(iter(find_checkpoints(model)), model if isinstance(model, str) else Path(model))
