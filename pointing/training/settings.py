"""Pointing's own settings of a run. Each is a flag and a YAML key, beside those of TRL."""

import math
from dataclasses import dataclass, field
from typing import Any, cast, get_args

from pointing.config import validate_as
from pointing.errors import UserError, look_up
from pointing.models.family import Part
from pointing.prompts import check_prompt
from pointing.runs.checkpoint import MAX_VIEWS, MODES, CropSettings
from pointing.traces import trace_format
from pointing.traces.format import Order
from pointing.training.data.auxiliary import AuxiliarySignals
from pointing.training.data.conversations import PromptStyle
from pointing.training.data.schedule import Stage
from pointing.transforms import Augmentation, Flips

PARTS: tuple[Part, ...] = get_args(Part)
MAX_FILLERS, MAX_COUNT_TO = 100, 10_000
_RANGES = {
    "scale": (0.001, 16),
    "crop_size": (16, 4096),
    "rotation": (0, 180),
    "zoom": (0, 3),
    "color_jitter": (0, 1),
    "coordinate_smoothing": (0, 2),
    "radius": (0.001, math.inf),
    "image_token_labels": (0, 100),
    "views": (1, MAX_VIEWS),
}


def setting(default: Any, text: str) -> Any:
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"help": text})
    return field(default=default, metadata={"help": text})


@dataclass
class RunSettings:
    dataset: str | None = setting(None, "A folder made by `pointing generate` or `pointing import`.")
    modes: list[str] = setting(list(MODES), "The models to train: point, direct or both.")
    trace: str = setting("numbered", "The trace format of the pointing model: a name, or your own FILE.py.")
    point_order: str = setting("xy", "The order in which points are taught: xy, raster, columns or shuffled.")
    direct_trace: str = setting("direct", "How the direct model writes its answer: a format without points.")
    prompt: str | None = setting(None, "The pointing model's prompt; {label} is what is counted.")
    direct_prompt: str | None = setting(None, "The direct model's prompt.")
    global_batch_size: int = setting(8, "Examples in a step, over all ranks. Gradient accumulation follows from it.")
    text_replay: float = setting(0.0, "From-scratch aid: the share of each batch that is a text-only list to count.")
    counting_on: float = setting(0.0, "From-scratch aid: the share of image prompts that start from an earlier count.")
    count_to: int | None = setting(None, "The highest number that those two teach. By default, twice the most objects.")
    fillers: float = setting(
        AuxiliarySignals.fillers, "The most filler tokens after an earlier count, for each that it may hold."
    )
    coordinate_smoothing: float = setting(0.0, "Compact model: spread coordinate targets over about this many bins.")
    image_token_labels: float = setting(0.0, "Compact model: the loss weight of labelling each image token's object.")
    curriculum: dict | str | None = setting(None, "From-scratch aid: early stages on rows with few objects, by name.")
    architecture: dict | str | None = setting(None, "The size of a from-scratch model, such as '{layers: 6}'.")
    max_pixels: int | None = setting(None, "Images are scaled down to at most this many pixels.")
    crops: bool | None = setting(None, "Train on random crops and predict in tiles. On if scale or crop_size is set.")
    scale: float | None = setting(None, "Crops: input pixels for each pixel of a photo. By default, from the labels.")
    crop_size: int | None = setting(None, "Crops: their side in input pixels. By default, from the labels.")
    flips: str = setting("none", "Random mirrors: none, horizontal, vertical or both.")
    rotation: float = setting(0.0, "The largest random rotation either way, in degrees, up to 180.")
    zoom: float = setting(0.0, "Random zoom, by a factor of up to 1 + zoom either way.")
    color_jitter: float = setting(0.0, "The strength of random changes in contrast, brightness and colour, up to 1.")
    views: int = setting(1, "Crops: the mirrored and shifted views that vote on each point in a prediction.")
    freeze: list[str] = setting([], "Parts that do not train: vision, projector, decoder.")
    vision_learning_rate: float | None = setting(None, "The vision tower's own learning rate.")
    projector_learning_rate: float | None = setting(None, "The projector's own learning rate.")
    muon: bool = setting(False, "Train the hidden weight matrices with Muon, and the other weights with AdamW.")
    eval_splits: list[str] = setting([], "The splits to test on. By default, all but the training ones.")
    eval_limit: int | None = setting(None, "Test on only this many rows of each split.")
    radius: float | None = setting(None, "In the test, a point hits an object within this many pixels of its centre.")
    max_new_tokens: int | None = setting(None, "The token budget of an answer. By default, room for 50 points or more.")
    fast_path: bool = setting(True, "False: TRL's own collator and transformers' own `generate`.")
    dry_run: bool = setting(False, "Check everything and estimate memory, without loading weights.")

    def __post_init__(self) -> None:
        for mode in self.modes:
            look_up("mode", mode, dict.fromkeys(MODES))
        for part in self.freeze:
            look_up("part to freeze", part, dict.fromkeys(PARTS))
        look_up("point order", self.point_order, dict.fromkeys(get_args(Order)))
        if not self.modes or len(set(self.modes)) < len(self.modes):
            raise UserError("modes must name point, direct or both, once each")
        if set(self.freeze) == set(PARTS):
            raise UserError("every part is frozen, so there is nothing to train")
        if not trace_format(self.trace).has_points:
            raise UserError(f"the {self.trace} trace has no points; for direct answers alone, use --modes direct")
        if trace_format(self.direct_trace).has_points:
            raise UserError(f"direct_trace must have no points, and {self.direct_trace} has")
        for prompt in (self.prompt, self.direct_prompt):
            check_prompt(prompt or "")
        for name in ("global_batch_size", "max_pixels", "eval_limit", "max_new_tokens", "count_to"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UserError(f"{name} must be 1 or more, not {value}")
        for name in ("text_replay", "counting_on"):
            if not 0 <= getattr(self, name) <= 1:
                raise UserError(f"{name} is a share, from 0 to 1, not {getattr(self, name)}")
        self._check_augmentation()
        if not 0 <= self.fillers <= MAX_FILLERS or (self.count_to or 0) > MAX_COUNT_TO:
            raise UserError(f"fillers runs from 0 to {MAX_FILLERS}, and count_to from 1 to {MAX_COUNT_TO}")
        if sum(stage.share for stage in self.stages) >= 1:
            raise UserError("the shares of the curriculum must add up to less than 1")
        if not self.text_replay and any(stage.text_only for stage in self.stages):
            raise UserError("a text-only stage of the curriculum needs text_replay; or set --curriculum null")
        if self.texts_per_step == self.global_batch_size:
            raise UserError(f"text_replay {self.text_replay} leaves no image in a batch of {self.global_batch_size}")

    def _check_augmentation(self) -> None:
        look_up("flips", self.flips, dict.fromkeys(get_args(Flips)))
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise UserError(f"{name} must be from {low:g} to {high:g}, not {value}")
        if self.crops is False and (self.scale or self.crop_size):
            raise UserError("scale and crop_size describe crops, so they cannot go with --crops false")

    @property
    def uses_crops(self) -> bool:
        return bool(self.crops or self.scale or self.crop_size)

    def augmentation(self, crops: CropSettings | None) -> Augmentation:
        cropping = (crops.crop_size, crops.scale) if crops else (None, 1.0)
        return Augmentation(cast(Flips, self.flips), self.rotation, self.zoom, self.color_jitter, *cropping)

    @property
    def texts_per_step(self) -> int:
        return math.ceil(round(self.text_replay * self.global_batch_size, 6))

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(validate_as(dict[str, Stage], self.curriculum or {}, "curriculum").values())

    @property
    def aids(self) -> dict[str, float]:
        shares = {"text_replay": self.text_replay, "counting_on": self.counting_on}
        shares |= {"coordinate_smoothing": self.coordinate_smoothing, "image_token_labels": self.image_token_labels}
        shares["curriculum"] = round(sum(stage.share for stage in self.stages), 6)
        return {name: share for name, share in shares.items() if share}

    @property
    def learning_rates(self) -> dict[Part, float]:
        rates = {part: getattr(self, f"{part}_learning_rate", None) for part in PARTS}
        return {part: rate for part, rate in rates.items() if rate is not None}

    def trace_of(self, mode: str) -> str:
        return self.trace if mode == "point" else self.direct_trace

    def style(self, mode: str) -> PromptStyle:
        trace, prompt = trace_format(self.trace_of(mode)), self.prompt if mode == "point" else self.direct_prompt
        return PromptStyle(trace, trace.prompt if prompt is None else prompt)
