"""`RunConfig`: the sections of a run's settings, and the rules that span several of them."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic.fields import FieldInfo

from pointing.config.files import Values, validate_as
from pointing.config.scratch import ScratchSettings
from pointing.config.sections import (
    AidSettings,
    AugmentationSettings,
    DataSettings,
    EvaluationSettings,
    ExecutionSettings,
    Mode,
    ModelSettings,
    OptimizationSettings,
    Section,
    TraceSettings,
)
from pointing.config.trl_settings import DEFAULTS_KEY, TrlSettings
from pointing.errors import UserError

PACKED_ATTENTION = None, "sdpa"
"""The values of `attn_implementation` with which training batches are packed."""


@dataclass(frozen=True)
class RunConfig:
    """The settings of a run. Flags, YAML keys and keywords are flat, and each belongs to one section or else to TRL.

    A recipe with settings of its own adds a section in a subclass.
    """

    data: DataSettings
    traces: TraceSettings
    augmentation: AugmentationSettings
    model: ModelSettings
    aids: AidSettings
    optimization: OptimizationSettings
    evaluation: EvaluationSettings
    scratch: ScratchSettings
    execution: ExecutionSettings
    trl: TrlSettings

    trl_config: ClassVar[str] = "SFTConfig"
    defaults: ClassVar[Values] = {}
    """Defaults that differ from those of the sections and of TRL."""

    @classmethod
    def sections(cls) -> dict[str, type[Section]]:
        kinds: dict[str, Any] = {field.name: field.type for field in fields(cls)}
        return {name: kind for name, kind in kinds.items() if issubclass(kind, Section)}

    @classmethod
    def own_fields(cls) -> dict[str, FieldInfo]:
        """Pointing's own settings, by their flat names."""
        return {name: field for kind in cls.sections().values() for name, field in kind.model_fields.items()}

    @classmethod
    def from_values(cls, values: Values) -> Self:
        """Sort flat settings into their sections, and validate them."""
        values = cls.defaults | values
        if not values.get("model_name_or_path") and values.get("architecture") is None:
            values["architecture"] = {}
        sections: dict[str, Any] = {
            name: validate_as(kind, {key: values.pop(key) for key in kind.model_fields if key in values}, "")
            for name, kind in cls.sections().items()
        }
        saved_defaults = values.pop(DEFAULTS_KEY, {})
        return cls(**sections, trl=TrlSettings(cls.trl_config, values, saved_defaults))

    def to_values(self) -> Values:
        """Every setting, flat and as plain data. `from_values` makes the same config of them."""
        own = (getattr(self, name).model_dump(mode="json") for name in self.sections())
        values = {key: value for section in own for key, value in section.items()}
        return values | self.trl.given | {DEFAULTS_KEY: self.trl.defaults}

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some flat settings changed."""
        return self.from_values(self.to_values() | changes)

    @classmethod
    def resolve_paths(cls, values: Values, folder: Path) -> Values:
        """Make the Python files named in `values` absolute, taking them as relative to `folder`."""
        plugins = [key for key in ("trace", "direct_trace") if str(values.get(key)).lower().endswith(".py")]
        return values | {key: str((folder / Path(values[key]).expanduser()).resolve()) for key in plugins}

    @property
    def folder(self) -> Path:
        return self.execution.folder

    @property
    def modes(self) -> list[Mode]:
        return self.traces.modes

    @property
    def validates(self) -> bool:
        """Whether the model is validated during training."""
        implied = self.trl.eval_steps is not None and "eval_strategy" not in self.trl.given
        return self.trl.eval_strategy != "no" or self.trl.load_best_model_at_end or implied

    @property
    def needs_validation_split(self) -> bool:
        """Whether a confidence threshold or the best weights are chosen on `val`."""
        return self.augmentation.uses_crops or self.trl.load_best_model_at_end

    @property
    def packs(self) -> bool:
        """Whether training batches are packed. Any attention implementation but SDPA needs padded batches."""
        return self.trl.attn_implementation in PACKED_ATTENTION

    @property
    def examples_per_step(self) -> int:
        """The examples of the training split in each step."""
        return self.optimization.global_batch_size - self.scratch.texts_in(self.optimization.global_batch_size)

    @property
    def auxiliary_signals(self) -> dict[str, float]:
        """The strength of each auxiliary training signal that is in use."""
        aids = self.aids.model_dump(exclude={"coordinate_tokens", "full_depth_steps"})
        strengths = self.scratch.strengths | {"window": self.traces.window} | aids
        return {name: float(strength) for name, strength in strengths.items() if strength}

    def micro_batch(self, world_size: int) -> tuple[int, int]:
        """The largest per-device batch that divides the global batch, and the gradient accumulation steps."""
        total = self.optimization.global_batch_size
        per_rank, remainder = divmod(total, world_size)
        if remainder:
            raise UserError(
                f"a global batch of {total} cannot be shared by {world_size} ranks: "
                f"set --global_batch_size to a multiple of {world_size}"
            )
        sizes = range(min(per_rank, self.trl.per_device_train_batch_size), 0, -1)
        size = next(size for size in sizes if per_rank % size == 0)
        return size, per_rank // size

    def __post_init__(self) -> None:
        trl, architecture, batch_size = self.trl, self.scratch.architecture, self.optimization.global_batch_size
        if self.scratch.texts_in(batch_size) == batch_size:
            raise UserError(f"text_replay {self.scratch.text_replay} leaves no image in a batch of {batch_size}")
        if self.model.model_name_or_path and architecture:
            raise UserError(
                "architecture describes a model built from scratch, so it cannot go with model_name_or_path"
            )
        self._check_chat_data()
        if self.aids.coordinate_tokens == 0 and architecture and architecture.family == "compact":
            raise UserError("the compact model always has coordinate tokens, so coordinate_tokens cannot be 0")
        if trl.use_peft and not self.model.model_name_or_path:
            raise UserError("LoRA adapts a pretrained model: give --model_name_or_path")
        if trl.max_steps == 0 or (trl.max_steps < 0 and trl.num_train_epochs <= 0):
            raise UserError("there are no steps to train: max_steps or num_train_epochs must be above 0")
        if self.execution.keep_checkpoints and trl.save_strategy == "no":
            raise UserError("keep_checkpoints has nothing to keep with --save_strategy no")
        if (trl.eval_steps or 0) > 1 and trl.eval_steps % 1:
            raise UserError(f"eval_steps must be a whole number, or a fraction below 1, not {trl.eval_steps}")

    def _check_chat_data(self) -> None:
        if not (chats := self.data.chats):
            return
        if self.scratch.is_used:
            raise UserError(
                f"{chats[0]} is not a Pointing dataset, and chat data is not for a model from scratch or its auxiliary "
                "signals: give a pretrained --model_name_or_path"
            )
        if self.aids.shallow_layers:
            raise UserError(
                "shallow_layers cannot go with chat data, because a model talks through all of its layers; "
                "set --shallow_layers 0"
            )
