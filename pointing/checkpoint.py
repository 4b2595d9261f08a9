"""`pointing.json`: what a checkpoint needs, beside its weights, to be used as it was trained."""

from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from pointing.atomic import write_json
from pointing.config import FORMAT_VERSION, Settings, checked, read_versioned_json
from pointing.training_data import TrainingData
from pointing.transforms import Flips

INFO_NAME = "pointing.json"
LOG_NAME = "training_log.json"
MODES = ("point", "direct")
MAX_VIEWS = 32


class CropSettings(Settings):
    """How a model that was trained on crops sees a photo. Prediction cuts its tiles in the same way."""

    scale: PositiveFloat
    """Pixels of the model's input for each pixel of the photo."""
    crop_size: PositiveInt
    """The side of a crop, in pixels of the model's input."""
    object_sizes: dict[str, PositiveFloat]
    """The typical side of each label's objects, in pixels of the photo."""
    flips: Flips = "none"
    """The mirrors that the model saw in training, and so may be shown as views."""
    views: PositiveInt = 1

    @property
    def tile(self) -> float:
        """The side of a crop, in pixels of the photo."""
        return self.crop_size / self.scale


class CheckpointInfo(Settings):
    format_version: int = FORMAT_VERSION
    trace: str
    frame: str | None
    prompt: str
    max_pixels: int | None
    """The pixel budget of an image. None: the processor's own."""
    dtype: str
    batch_size: int
    max_new_tokens: int
    seed: int
    base_model: str | None
    """None for a model trained from scratch."""
    aids: dict[str, float]
    training_data: TrainingData
    crops: CropSettings | None = None
    """None for a model that was trained on whole images."""
    min_confidence: dict[str, float] | None = None
    """For each label, the confidence threshold that did best on the validation split."""

    def save(self, folder: Path) -> None:
        write_json(folder / INFO_NAME, self.model_dump(mode="json"))


def read_info(model: str | Path) -> CheckpointInfo | None:
    """The settings in a checkpoint folder, or None for a model that Pointing did not train."""
    path = Path(model, INFO_NAME)
    return checked(CheckpointInfo, read_versioned_json(path), path) if path.is_file() else None


def checkpoints_of(run: str | Path) -> list[Path]:
    """The finished checkpoints in a run folder. Empty for anything else."""
    return [Path(run, mode) for mode in MODES if Path(run, mode, INFO_NAME).is_file()]


def first_checkpoint(model: str | Path) -> str | Path:
    """Of a run, the model that points if it has one. Anything else is left as it is."""
    return next(iter(checkpoints_of(model)), model)
