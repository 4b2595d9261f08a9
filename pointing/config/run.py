"""`RunConfig`: every setting of a training run. Each field is a flag, a YAML key and a keyword of `pointing.train`."""

import math
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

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

from pointing.config.files import Settings, Values, validate_as
from pointing.errors import UserError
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
MIN_TILE = 8


class Architecture(Settings):
    """The shape of a model that is trained from scratch. The defaults are the `tiny` preset's."""

    family: Literal["qwen2_vl", "toy_vlm", "compact"] = "qwen2_vl"
    tokens: Literal["pieces", "words"] = "pieces"
    """`pieces` makes each number of a trace one token. `words` leaves every digit a token of its own."""
    layers: PositiveInt = 3
    width: PositiveInt = 64
    heads: PositiveInt = 4
    mlp_width: PositiveInt = 128
    rope_theta: PositiveFloat = 10_000
    """Large enough that some channels barely turn over a trace, so a long trace finds the image as a short one does."""
    vision_layers: NonNegativeInt = 1
    """With 0, an image token is made from its own pixels alone."""
    vision_width: PositiveInt = 32
    vision_heads: PositiveInt = 2
    patch_size: PositiveInt = 14
    merge_size: PositiveInt = 1
    initializer_range: PositiveFloat = 0.05
    backbone: str | None = None
    """`compact` only: a pretrained timm model, by its Hub name or folder. None trains a small tower."""
    image_size: PositiveInt = 128
    """`compact` only: the side that whole images are resized to. With crops, the crop size takes its place."""
    conv_norm: Literal["group", "layer"] = "group"
    """`compact` only. Group norm pools over the image, so faint objects fade in a scene that is more crowded than any
    in training. Layer norm treats each position by itself."""
    pixel_skip: bool | None = None
    """`compact` only: add a linear embedding of its pixels to each image token. By default the small tower has it,
    because without it a tower that learns positions first can become blind to colour."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % (8 * self.heads) or self.vision_width % (4 * self.vision_heads):
            raise ValueError("width must be a multiple of 8 x heads, and vision_width of 4 x vision_heads")
        if self.family == "compact" and self.patch_size not in (8, 16):
            raise ValueError("the compact model's patch_size must be 8 or 16")
        if self.backbone and self.family != "compact":
            raise ValueError("only the compact family takes a backbone")
        return self


class CurriculumStage(Settings):
    """The first `share` of the steps uses examples with at most `objects` objects, or with `text_only` only text."""

    share: float = Field(gt=0, lt=1)
    objects: NonNegativeInt
    text_only: bool = False


class RunConfig(Settings):
    """The settings of a run. A field's docstring is its help text.

    The last group of fields is the settings of TRL that Pointing reads or lists. Any other setting of TRL's `SFTConfig`
    and `ModelConfig` is kept as an extra field, and passed on.
    """

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True, protected_namespaces=())
    trl_config: ClassVar[str] = "SFTConfig"

    # Data
    dataset: str | list[str] | None = None
    """A folder made by `pointing generate` or `pointing import`. Repeat the flag to train on a mixture."""
    dataset_weights: list[PositiveFloat] | None = None
    """The relative share of training examples drawn from each dataset. By default, their sizes."""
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

    # Prompts and traces
    modes: list[Mode] = Field(default=list(MODES), min_length=1)
    """The models to train: point, direct or both."""
    trace: str = "numbered"
    """The trace format of the pointing model: a name, or your own FILE.py."""
    direct_trace: str = "direct"
    """The answer format of the direct model: a trace format without points."""
    point_order: PointOrder = "xy"
    """The order of the points in a training trace: xy, raster, shuffled, or by columns or rows of image tokens."""
    window: NonNegativeInt = 0
    """A sliding window over the trace: the most points that the context holds in decoding. 0 turns it off."""
    prompt: Prompt | None = None
    """The pointing model's prompt. {label} stands for what is counted."""
    direct_prompt: Prompt | None = None
    """The direct model's prompt."""

    # Images
    max_pixels: PositiveInt | None = None
    """Images are scaled down to at most this many pixels."""
    crops: bool | None = None
    """Train on random crops, and predict in tiles. It is on if --scale or --crop_size is set."""
    scale: Annotated[float, Field(ge=0.001, le=16)] | None = None
    """The factor that photos are resized by before cropping. By default, derived from the labels."""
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

    # Models trained from scratch, and their auxiliary training signals
    architecture: Architecture | None = None
    """The shape of a model trained from scratch, such as '{layers: 6}'."""
    text_replay: Fraction = 0.0
    """The fraction of each batch that is text-only lists to count."""
    counting_on: Fraction = 0.0
    """The fraction of image prompts that continue from an earlier count."""
    count_to: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Largest count used by --text_replay, --counting_on and --window. By default, twice the largest in training."""
    fillers: Annotated[float, Field(ge=0, le=100)] = 1.4
    """With --counting_on, the maximum number of filler tokens in the prompt for each object already counted."""
    curriculum: dict[str, CurriculumStage] | None = None
    """Named early stages that train on examples with few objects."""

    # Aids that teach any model to point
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

    # Optimisation
    global_batch_size: PositiveInt = 8
    """Examples in each step, over all ranks. Gradient accumulation is derived from it."""
    freeze: list[Part] = Field(default=[])
    """Parts of the model that are not trained: vision, projector, decoder."""
    vision_learning_rate: NonNegativeFloat | None = None
    """The learning rate of the vision tower."""
    projector_learning_rate: NonNegativeFloat | None = None
    """The learning rate of the projector."""
    muon: bool = False
    """Optimise the hidden weight matrices with Muon, and the other weights with AdamW."""
    parallel_modes: bool = False
    """On a CPU with two or more threads, train both modes at the same time, each in its own process."""

    # Validation and evaluation
    validation_limit: PositiveInt = 200
    """The number of examples of each split that validation during training uses."""
    keep_checkpoints: bool = False
    """Keep the weights saved every --save_steps, as checkpoints that can be loaded."""
    eval_splits: list[str] = Field(default=[])
    """The splits to evaluate on. By default, all but the training splits."""
    eval_limit: PositiveInt | None = None
    """Evaluate on only this many examples of each split."""
    tile: Annotated[int, Field(ge=MIN_TILE)] | None = None
    """In evaluation, larger images are cut into tiles with this side, in pixels."""
    radius: PositiveFloat | None = None
    """In evaluation, a point matches an object within this many pixels of its centre."""
    max_new_tokens: PositiveInt | None = None
    """The maximum length of a generated reply. By default, enough for at least 50 points."""
    fast_path: bool = True
    """False uses TRL's own collator and transformers' own `generate`."""
    use_kernels: bool = False
    """Let transformers download optimised kernels from the Hub and run their code."""
    check_memory: bool = True
    """Refuse a run whose estimated memory exceeds the device's. With false, only warn."""
    dry_run: bool = False
    """Check the settings and the data, and estimate memory, without loading weights."""
    gpu_memory: PositiveFloat | None = None
    """With --dry_run, estimate for a GPU with this many GB and bfloat16, in place of this machine."""

    # Settings of TRL
    model_name_or_path: str | None = None
    """A pretrained model, or a Pointing checkpoint or run to continue from. By default, a new model is built."""
    output_dir: str | None = None
    """The run folder. The same command resumes a run that was stopped."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    """The random seed."""
    max_steps: int = -1
    """The number of training steps. If positive, it overrides --num_train_epochs."""
    num_train_epochs: float = 3.0
    """The number of passes over the training split."""
    learning_rate: NonNegativeFloat = 2e-5
    """The peak learning rate."""
    per_device_train_batch_size: PositiveInt = 8
    """The largest training batch on one device."""
    per_device_eval_batch_size: PositiveInt = 8
    """The number of replies generated together on one device."""
    eval_strategy: Literal["no", "steps", "epoch"] = "no"
    """When to validate during training, by generating replies: no, steps or epoch."""
    eval_steps: NonNegativeFloat | None = None
    """Validate every this many steps, or below 1, every this fraction of the run. By default, ten times."""
    load_best_model_at_end: bool = False
    """Keep the weights that scored best on the `val` split, which is held out if there is none."""
    metric_for_best_model: str | None = None
    """The metric that selects the best weights. By default, accuracy, or mean_absolute_error with crops."""
    save_steps: NonNegativeFloat = 500
    """Save a resumable checkpoint every this many steps."""
    deepspeed: dict[str, Any] | str | None = None
    """zero2, zero3, zero3_offload, none, or a DeepSpeed JSON file."""
    use_peft: bool = False
    """Train LoRA adapters instead of all weights."""
    report_to: str | list[str] | None = "none"
    """The experiment trackers to log to, such as tensorboard or wandb."""
    push_to_hub: bool = False
    """Upload the finished checkpoints, with their model cards, to the Hugging Face Hub."""
    hub_model_id: str | None = None
    """The repository to upload to. By default, the name of the run folder."""
    hub_private_repo: bool | None = None
    hub_revision: str | None = None
    hub_token: str | None = Field(default=None, repr=False)
    greater_is_better: bool | None = None
    eval_on_start: bool = False
    eval_delay: NonNegativeFloat = 0
    save_strategy: Literal["no", "steps", "epoch"] = "steps"
    save_total_limit: PositiveInt | None = 2
    max_length: PositiveInt | None = 8192
    gradient_accumulation_steps: PositiveInt | None = None
    data_seed: int | None = None
    warmup_steps: float = 0
    lr_scheduler_kwargs: dict[str, Any] | None = None
    model_revision: str | None = None
    dtype: Literal["auto", "bfloat16", "float16", "float32"] | None = "float32"
    attn_implementation: str | None = None
    bf16: bool | None = None
    fp16: bool = False
    use_cpu: bool = False
    activation_checkpointing: bool | None = None
    gradient_checkpointing: bool | None = None
    torch_compile: bool | None = None
    run_name: str | None = None
    ddp_timeout: int = 1800

    @classmethod
    def resolve_paths(cls, values: Values, folder: Path) -> Values:
        """Make the Python files named in `values` absolute, taking them as relative to `folder`."""
        plugins = [key for key in ("trace", "direct_trace") if str(values.get(key)).lower().endswith(".py")]
        return values | {key: str((folder / Path(values[key]).expanduser()).resolve()) for key in plugins}

    def to_values(self) -> Values:
        """The settings that a preset, a file or a flag gave, as plain data."""
        return self.model_dump(mode="json", exclude_unset=True)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some settings changed."""
        return validate_as(type(self), self.to_values() | changes, "")

    @property
    def folder(self) -> Path:
        return Path(self.output_dir or "").expanduser()

    @property
    def datasets(self) -> list[str]:
        return [self.dataset] if isinstance(self.dataset, str) else self.dataset or []

    @property
    def uses_crops(self) -> bool:
        return bool(self.crops or self.scale or self.crop_size)

    @property
    def validates(self) -> bool:
        """Whether the model is validated during training."""
        implied = self.eval_steps is not None and "eval_strategy" not in self.model_fields_set
        return self.eval_strategy != "no" or self.load_best_model_at_end or implied

    @property
    def needs_validation_split(self) -> bool:
        """Whether a confidence threshold or the best weights are chosen on `val`."""
        return self.uses_crops or self.load_best_model_at_end

    @property
    def packs(self) -> bool:
        """Whether training batches are packed. Any attention implementation but SDPA needs padded batches."""
        return self.fast_path and self.attn_implementation in (None, "sdpa")

    @property
    def examples_per_step(self) -> int:
        return self.global_batch_size

    @property
    def texts_per_step(self) -> int:
        return math.ceil(round(self.text_replay * self.global_batch_size, 6))

    @property
    def curriculum_stages(self) -> tuple[CurriculumStage, ...]:
        return tuple((self.curriculum or {}).values())

    @property
    def auxiliary_signals(self) -> dict[str, float]:
        """The strength of each auxiliary training signal that is in use."""
        strengths = {
            "text_replay": self.text_replay,
            "counting_on": self.counting_on,
            "window": self.window,
            "coordinate_smoothing": self.coordinate_smoothing,
            "image_token_labels": self.image_token_labels,
            "image_token_dropout": self.image_token_dropout,
            "attention_loss": self.attention_loss,
            "shallow_layers": self.shallow_layers,
            "align_projector": float(self.align_projector),
            "shift_patches": float(self.shift_patches),
            "curriculum": round(sum(stage.share for stage in self.curriculum_stages), 6),
        }
        return {name: strength for name, strength in strengths.items() if strength}

    @property
    def part_learning_rates(self) -> dict[Part, float]:
        rates: dict[Part, float | None] = {
            "vision": self.vision_learning_rate,
            "projector": self.projector_learning_rate,
        }
        return {part: rate for part, rate in rates.items() if rate is not None}

    def trace_for(self, mode: str) -> str:
        return self.trace if mode == "point" else self.direct_trace

    def prompt_for(self, mode: str) -> str | None:
        return self.prompt if mode == "point" else self.direct_prompt

    def micro_batch(self, world_size: int) -> tuple[int, int]:
        """The largest per-device batch that divides the global batch, and the gradient accumulation steps."""
        per_rank, remainder = divmod(self.global_batch_size, world_size)
        if remainder:
            raise UserError(
                f"a global batch of {self.global_batch_size} cannot be shared by {world_size} ranks: "
                f"set --global_batch_size to a multiple of {world_size}"
            )
        sizes = range(min(per_rank, self.per_device_train_batch_size), 0, -1)
        size = next(size for size in sizes if per_rank % size == 0)
        return size, per_rank // size

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        if self.dataset_weights is not None and len(self.dataset_weights) != len(self.datasets):
            raise ValueError(
                f"dataset_weights needs one weight for each dataset: {len(self.datasets)}, "
                f"not {len(self.dataset_weights)}"
            )
        if self.max_train_count is None:
            if self.min_train_count or self.max_test_count is not None or self.ood_dataset:
                raise ValueError("min_train_count, max_test_count and ood_dataset need --max_train_count")
        elif not self.min_train_count <= self.max_train_count < (self.max_test_count or math.inf):
            raise ValueError("the counts must be in order: 0 <= min_train_count <= max_train_count < max_test_count")
        if self.crops is False and (self.scale or self.crop_size):
            raise ValueError("scale and crop_size describe crops, so they cannot go with --crops false")
        if sum(stage.share for stage in self.curriculum_stages) >= 1:
            raise ValueError("the shares of the curriculum must add up to less than 1")
        if not self.text_replay and any(stage.text_only for stage in self.curriculum_stages):
            raise ValueError("a text-only stage of the curriculum needs text_replay; or set --curriculum null")
        if self.image_token_dropout and not self.image_token_labels:
            raise ValueError("image_token_dropout needs image_token_labels; or set --image_token_dropout 0")
        if self.texts_per_step == self.global_batch_size:
            raise ValueError(f"text_replay {self.text_replay} leaves no image in a batch of {self.global_batch_size}")
        return self

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if len(set(self.modes)) < len(self.modes):
            raise ValueError("modes must name point, direct or both, once each")
        if set(self.freeze) == set(PARTS):
            raise ValueError("every part is frozen, so there is nothing to train")
        if self.model_name_or_path and self.architecture and self.architecture.model_fields_set:
            raise ValueError(
                "architecture describes a model built from scratch, so it cannot go with model_name_or_path"
            )
        if self.coordinate_tokens == 1:
            raise ValueError("coordinate_tokens must be at least 2, or 0 to write digits")
        if self.coordinate_tokens == 0 and self.architecture and self.architecture.family == "compact":
            raise ValueError("the compact model always has coordinate tokens, so coordinate_tokens cannot be 0")
        if self.gpu_memory and not self.dry_run:
            raise ValueError("gpu_memory describes a GPU to plan for, so it needs --dry_run")
        if self.use_peft and not self.model_name_or_path:
            raise ValueError("LoRA adapts a pretrained model: give --model_name_or_path")
        if self.max_steps == 0 or (self.max_steps < 0 and self.num_train_epochs <= 0):
            raise ValueError("there are no steps to train: max_steps or num_train_epochs must be above 0")
        if self.keep_checkpoints and self.save_strategy == "no":
            raise ValueError("keep_checkpoints has nothing to keep with --save_strategy no")
        if (self.eval_steps or 0) > 1 and (self.eval_steps or 0) % 1:
            raise ValueError(f"eval_steps must be a whole number, or a fraction below 1, not {self.eval_steps}")
        return self


class SceneRunConfig(RunConfig):
    """The settings of a run that can generate its own data."""

    scenes: dict[str, Any] | str | None = None
    """Without --dataset, the scenes to generate: a preset, a YAML file or '{...}'."""
