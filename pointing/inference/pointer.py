"""`Pointer`: from images to parsed replies. It fills in prompts, cuts tiles, calls a backend and merges the results."""

import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from PIL import Image

from pointing.console import warn
from pointing.errors import UserError
from pointing.example import Example, Size
from pointing.images import ImageReader, decode_image
from pointing.images.bands import parse_bands
from pointing.inference.backends import Backend, Request
from pointing.inference.backends.chat_client import ChatClient
from pointing.inference.backends.local import LocalBackend
from pointing.inference.backends.server import DEFAULT_TIMEOUT, ServerBackend
from pointing.inference.confidence import with_confidences
from pointing.inference.distribution_shift import (
    DistributionShiftCheck,
    describe_scale_shift,
    describe_unknown_label,
    is_from_scratch,
    known_labels,
)
from pointing.inference.merging import combine_replies, merging_radius
from pointing.inference.tiles import Tile, Tiling, choose_tiling
from pointing.models.chat import Chat
from pointing.models.loading import load_family, load_info
from pointing.plugins import is_plugin
from pointing.prompts import check_prompt, fill_prompt
from pointing.runs.checkpoint import INFO_NAME, LOG_NAME, read_info, resolve_checkpoint
from pointing.traces import Canvas, trace_format
from pointing.traces.reply import FAILED, Reply, parse_reply
from pointing.traces.window import SlidingWindow

Key = TypeVar("Key")
ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

DEFAULT_BATCH_SIZE = 8
DEFAULT_SERVED_TOKENS = 2048


@dataclass(frozen=True)
class Question(Generic[Key]):
    """A label to count in an image. The reply is returned with `key`."""

    key: Key
    label: str
    text: str | None = None


@dataclass(frozen=True)
class Photo(Generic[Key]):
    """An upright RGB image (None for text alone) and every question about it. Points are in pixels of `size`."""

    image: Image.Image | None
    size: Size
    questions: Sequence[Question[Key]]


class Pointer:
    """A model that points at and counts objects. Its weights are loaded on first use.

    An argument left as None takes its value from the checkpoint's `pointing.json` or, for a model that Pointing did not
    train, from the trace format and the machine.

    Args:
        model: A checkpoint folder, a run (its pointing model is used) or a Hub name. With `base_url`, the name
            that the server knows.
        trace: The name of the trace format that replies are parsed with, or a Python file that defines one.
        prompt: The prompt template, in which `{label}` stands for what is counted.
        dtype: The dtype of the weights. A CPU uses float32 by default.
        device: A torch device name, such as `cpu` or `cuda:1`.
        batch_size: The number of sequences decoded together, or of requests in flight.
        max_new_tokens: The maximum length of a reply.
        max_pixels: Images are scaled down to at most this many pixels. If the checkpoint sets no limit, a Qwen model
            gets about a million.
        fast_path: False decodes with transformers' `generate`.
        tile: A tile's side in pixels of the original image, `off`, or `auto` to tile as in training. None is
            `auto`, except that an image at another scale than the training images is refused.
        views: The number of mirrored and shifted views that vote on each point.
        min_confidence: Points with a lower confidence are dropped.
        window: The most points that the context holds in decoding. 0 turns the sliding window off.
        use_kernels: Whether transformers may download optimised kernels from the Hub and run their code.
        base_url: The address of an OpenAI-compatible API that serves the model, such as `http://localhost:8000/v1`.
        timeout: With `base_url`, the seconds that a request may take, with its retries.
        bands: The bands of a TIFF or an array to show as red, green and blue, or one to show as grey, counted from 1.
            By default, those that the training data was imported with.
        api_key_env: With `base_url`, the environment variable that holds the server's key. By default, OpenAI's own
            API gets `OPENAI_API_KEY`, and any other server gets no key.

    Example:
        >>> [reply] = Pointer("runs/cells").predict("smear.jpg", label="RBC")
        >>> reply.answer, reply.points[0].x
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        trace: str | None = None,
        prompt: str | None = None,
        dtype: str | None = None,
        device: str | None = None,
        batch_size: int | None = None,
        max_new_tokens: int | None = None,
        max_pixels: int | None = None,
        fast_path: bool = True,
        tile: int | str | None = None,
        views: int | None = None,
        min_confidence: float | None = None,
        window: int | None = None,
        use_kernels: bool = False,
        base_url: str | None = None,
        timeout: float | None = None,
        bands: str | Sequence[int] | None = None,
        api_key_env: str | None = None,
    ) -> None:
        self.is_served = base_url is not None
        self.backend: Backend
        if base_url is not None:
            if dtype or device or use_kernels or not fast_path:
                raise UserError("--dtype, --device, --fast-path and --use-kernels cannot go with --base-url")
            # A checkpoint that is served under its own path still supplies its settings and its processor.
            self.model: str | Path = os.fspath(model)
            self.info = info = read_info(self.model)
            client = ChatClient(self.model, base_url, api_key_env)
            max_pixels = max_pixels or (info.max_pixels if info else None)
            self._chat = Chat(load_family(self.model, max_pixels)) if info else None
            resized = self._chat.family.resized if self._chat else None
            concurrency = batch_size or DEFAULT_BATCH_SIZE
            self.backend = ServerBackend(client, concurrency, max_pixels, timeout or DEFAULT_TIMEOUT, resized)
        else:
            if timeout or api_key_env:
                raise UserError(
                    f"--{'timeout' if timeout else 'api-key-env'} is for a served model, and needs --base-url"
                )
            self.model = resolve_checkpoint(model)
            self.info = info = load_info(self.model)
            max_pixels = max_pixels or (info.max_pixels if info else None)
            self.backend = LocalBackend(
                self.model,
                device=device,
                dtype=dtype,
                accelerator_dtype=info.dtype if info else "auto",
                batch_size=batch_size or (info.batch_size if info else DEFAULT_BATCH_SIZE),
                max_pixels=max_pixels,
                fast_path=fast_path,
                use_kernels=use_kernels,
            )
        if max_pixels is None and self.has_chat:
            trained_pixels = max(map(math.prod, info.training_data.sizes), default=0) if info else 0
            self.chat.family.use_default_budget(trained_pixels)
        if trace is None and info and is_plugin(info.trace):
            raise UserError(
                f"{model} writes the trace format of {info.trace}, and code runs only when you name it: "
                f"add --trace with the path of that file"
            )
        trace = trace or (info.trace if info else self.chat.family.default_trace if self.has_chat else "numbered")
        self.trace, self.format = Path(trace).name, trace_format(trace)
        # What is known by its name alone, though its files may be changed.
        self._digests = {"trace_code": _digest([Path(trace).expanduser()])} if is_plugin(trace) else {}
        if self.is_served and info:
            self._digests["checkpoint"] = _digest(Path(self.model, name) for name in (INFO_NAME, LOG_NAME))
        self._use_kernels = use_kernels
        if self.is_served and self.format.frame == "resized_pixels":
            raise UserError(
                f"{self.trace} points are in pixels of the image as the server resized it, and the API does not report "
                "that size; use a trace in percent or thousandths, or run the model locally"
            )
        as_trained = info if info and info.trace == self.trace else None
        self.prompt_given = prompt is not None
        self._fixed_prompt = prompt if prompt is not None else as_trained.prompt if as_trained else None
        self.prompt = check_prompt(self.format.prompt if self._fixed_prompt is None else self._fixed_prompt)
        budget = self.chat.token_budget(self.format, 0) if self.has_chat and not as_trained else DEFAULT_SERVED_TOKENS
        self.max_new_tokens = max_new_tokens or (as_trained.max_new_tokens if as_trained else budget)
        trained_bands = info.training_data.source.get("bands") if info else None
        self.image_reader = ImageReader(parse_bands(trained_bands if bands is None else bands))
        self.crops = info.crops if info else None
        self.tiling = choose_tiling(info, tile, views, min_confidence, self.format.has_points)
        """None if every image is shown whole."""
        self._tile_given = tile is not None
        self.min_confidence = min_confidence
        if window is None and as_trained:
            window = as_trained.window
        self.window = SlidingWindow(self.format, window) if window and self.format.has_points else None

    def predict(self, images: ImageInput | Iterable[ImageInput], label: str | None = None) -> list[Reply]:
        """Point at and count the objects of one label.

        Args:
            images: One image or several. An image is a path, the bytes of a file, a Pillow image or a NumPy array of
                (height, width) or (height, width, channels) in RGB order. A 4-D array is a batch.
            label: What to count. It may be left out if the model was trained on one label.

        Returns:
            A reply for each image, in order, with points in pixels of the upright image.

        Example:
            >>> [reply.answer for reply in pointer.predict(["a.jpg", "b.jpg"], "RBC")]
        """
        label = self.default_label if label in (None, "") else label
        return [reply for replies in self.predict_labels(images, [label]) for reply in replies.values()]

    def predict_labels(
        self, images: ImageInput | Iterable[ImageInput], labels: Sequence[str] | None = None
    ) -> list[dict[str, Reply]]:
        """Count several labels in one pass over each image.

        Args:
            images: One image or several, as for `predict`.
            labels: What to count, subject to `resolve_labels`. By default, every label that the model was trained on.

        Returns:
            For each image, in order, a reply for each label.

        Example:
            >>> [replies] = pointer.predict_labels("smear.jpg")
            >>> replies["RBC"].answer
        """
        labels = _as_labels(self.labels if labels is None else labels) or self.labels
        self.resolve_labels(labels)
        shift_check = DistributionShiftCheck(self)

        def photos() -> Iterator[Photo[tuple[int, str]]]:
            for index, image in enumerate(map(self.image_reader.read, _as_batch(images))):
                self.check_scale(image.size, f"image {index}")
                shift_check.check(f"image {index}", image, labels)
                yield Photo(image, image.size, [Question((index, label), label) for label in labels])

        replies = dict(self.answer(photos()))
        return [{label: replies[index, label] for label in labels} for index in range(len(replies) // len(labels))]

    def resolve_labels(self, labels: Sequence[str] | None = None) -> list[str]:
        """Spell labels as the training data did, and refuse those that the model cannot be asked about.

        A label that differs from a trained one only in letter case means that one. Any other label needs a pretrained
        model, and a prompt that passes the label on.

        Args:
            labels: By default, every label that the model was trained on.

        Returns:
            The labels in order, without repeats or blank ones.

        Example:
            >>> Pointer("runs/cells").resolve_labels(["rbc", "RBC", "wbc"])
            ['RBC', 'WBC']
        """
        given = [label for label in _as_labels(() if labels is None else labels) if label.strip()] or self.labels
        resolved = list(dict.fromkeys(self.trained_label(label) or label for label in given))
        has_slot = "{label}" in self.prompt
        for label in resolved:
            if self.info and (unknown := describe_unknown_label(self, label)):
                if is_from_scratch(self.info):
                    raise UserError(f"{unknown}; it was trained from scratch, and knows no other")
                if not has_slot and self.prompt == self.info.prompt:
                    raise UserError(f"{unknown}; its prompt {self.prompt!r} has no {{label}} to ask about another")
        if len(resolved) > 1 and self.prompt_given and not has_slot:
            raise UserError(
                f"the prompt {self.prompt!r} has no {{label}}, so every label would get the same count; "
                "put {label} in --prompt, or name one --label"
            )
        return resolved

    def trained_label(self, label: str) -> str | None:
        """The trained label that is `label` or, failing that, the only one that differs from it in letter case."""
        spellings = self._spellings.get(label.strip().casefold(), [])
        return label if label in spellings else spellings[0] if len(spellings) == 1 else None

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for label in known_labels(self.info) if self.info else ():
            spellings.setdefault(label.strip().casefold(), []).append(label)
        return spellings

    def answer(self, photos: Iterable[Photo[Key]]) -> Iterator[tuple[Key, Reply]]:
        """Answer every question, in tiles if `tiling` is set. Each reply is yielded with its key when it is ready."""
        pending: dict[int, tuple[Question[Key], Size, list[Tile], dict[int, Reply]]] = {}

        def requests() -> Iterator[tuple[tuple[int, int], Image.Image | None, str, Size]]:
            numbers = itertools.count()
            for photo in photos:
                tiling = self._tiling_for(photo.size)
                tiles = tiling.tiles(photo.size) if tiling and photo.image else []
                pictures = tiling.cut(photo.image, tiles) if tiling and photo.image else [photo.image]
                prompts = {}
                for question, number in zip(photo.questions, numbers, strict=False):
                    label = self.trained_label(question.label) or question.label
                    pending[number] = replace(question, label=label), photo.size, tiles, {}
                    prompts[number] = self.question(label, question.text)
                # Questions about one picture are adjacent, so that they share its pass through the vision tower.
                for index, picture in enumerate(pictures):
                    for number, prompt in prompts.items():
                        yield (number, index), picture, prompt, picture.size if picture else photo.size
                # An orthomosaic must be freed before the next one is decoded.
                del photo, pictures

        for (number, index), reply in self.stream(requests(), self.window):
            question, size, tiles, replies = pending[number]
            replies[index] = reply
            if len(replies) >= len(tiles):
                del pending[number]
                answered = [(tile, replies[index]) for index, tile in enumerate(tiles)]
                yield question.key, self._merge(answered, size, question.label) if tiles else reply

    def stream(
        self, questions: Iterable[tuple[Key, Image.Image | None, str, Size]], window: SlidingWindow | None = None
    ) -> Iterator[tuple[Key, Reply]]:
        """Generate and parse a reply to each (key, RGB image, prompt, size), lazily and without tiling.

        Each reply is yielded with its key when it is ready. Points are in pixels of `size`, even without an image.
        Without a `window` the model attends to its whole trace, as the analyses require.
        """
        pending = {}

        def requests() -> Iterator[Request]:
            for index, (key, image, prompt, size) in enumerate(questions):
                pending[index] = key, Canvas.of(size, self.backend.input_size(size) if image else None)
                yield Request(prompt, image)

        for completion in self.backend.generate(requests(), self.max_new_tokens, window.keep_from if window else None):
            key, canvas = pending.pop(completion.index)
            if completion.failed:
                yield key, FAILED
                continue
            reply = parse_reply(completion.text, completion.truncated, self.format, canvas)
            points = with_confidences(reply.points, completion, self.format, canvas)
            yield key, replace(reply, points=points, tokens=completion.tokens)

    def _tiling_for(self, size: Size) -> Tiling | None:
        """None if an image of this size is shown whole, so that the reply is the model's own text."""
        return None if self.tiling and self.min_confidence is None and self.tiling.leaves_whole(size) else self.tiling

    def _merge(self, replies: list[tuple[Tile, Reply]], size: Size, label: str) -> Reply:
        assert self.tiling
        threshold = self.min_confidence
        if threshold is None and self.info and self.info.min_confidence:
            threshold = self.info.min_confidence.get(label)
            points = (point for _, reply in replies for point in reply.points)
            if threshold is not None and any(point.span and point.confidence is None for point in points):
                raise UserError(
                    "the checkpoint's thresholds apply to confidences, and the server gives no log-probabilities to "
                    "compute them from; run the model locally or with vLLM, or set --min-confidence 0.5 to keep the "
                    "points that half of the tiles vote for"
                )
        coordinates = self.chat.family.coordinate_tokens if self.has_chat else None
        radius = merging_radius(self.crops, label, replies[0][0], coordinates.bins if coordinates else None)
        return combine_replies(replies, self.tiling, self.format, Canvas(size), label, radius, threshold)

    def question(self, label: str, text: str | None = None) -> str:
        """The prompt for one label."""
        return fill_prompt(self.prompt, label, text)

    def adopt_prompt(self, prompt: str | None) -> None:
        """Use a dataset's prompt, unless one was given or trained with, or the trace format needs its own."""
        if self._fixed_prompt is None and prompt is not None and not self.format.needs_own_prompt:
            self.prompt = check_prompt(prompt)

    def check_size(self, size: Size, source: object) -> None:
        """Raise `UserError` for an image that the model cannot take, such as a very narrow one."""
        try:
            if self.tiling and self.tiling.side:
                self.tiling.check(size)
            else:
                self.backend.input_size(size)
        except UserError as error:
            raise UserError(f"{source}: {error}") from None

    def check_scale(self, size: Size, source: object) -> None:
        """Raise `UserError` if the count of an image depends on a choice of `tile` that the user has not made.

        An evaluation needs no such check, as it measures the error.
        """
        if not self._tile_given and (shift := describe_scale_shift(self, size)):
            raise UserError(f"{source} is {shift}; set one of the two")

    def fingerprint(self) -> dict[str, Any]:
        """Everything that determines the replies, as JSON values.

        The device and the batch size change only rounding. They are left out, so that a job can resume elsewhere.
        """
        settings: dict[str, Any] = {"trace": self.trace, "prompt": self.prompt, "max_new_tokens": self.max_new_tokens}
        if self.tiling:
            thresholds = self.info.min_confidence if self.info and self.min_confidence is None else self.min_confidence
            settings |= {"tiling": asdict(self.tiling), "min_confidence": thresholds}
        if self.window:
            settings["window"] = self.window.points
        if self.image_reader.bands:
            settings["bands"] = list(self.image_reader.bands)
        if self._use_kernels:
            settings["use_kernels"] = True
        return self.backend.fingerprint() | settings | self._digests

    def unload(self) -> None:
        """Free the weights. They are loaded again when they are next needed."""
        self.backend.unload()

    @property
    def local(self) -> LocalBackend:
        """The backend of a model that runs in this process."""
        if not isinstance(self.backend, LocalBackend):
            raise UserError(f"this needs the model itself, and {self.model} is on a server")
        return self.backend

    @property
    def network(self) -> Any:
        """The transformers model."""
        return self.local.network

    @property
    def has_chat(self) -> bool:
        """Whether the model's tokenizer and processor are at hand. Those of a served model may not be."""
        return not self.is_served or self._chat is not None

    @property
    def chat(self) -> Chat:
        return self._chat if self.is_served and self._chat else self.local.chat

    @property
    def mode(self) -> str:
        return self.format.mode

    @property
    def labels(self) -> list[str]:
        """The labels that the model was trained on, or `objects` for a model that Pointing did not train."""
        return self.info.training_data.labels if self.info else ["objects"]

    @property
    def default_label(self) -> str:
        if len(self.labels) > 1:
            raise UserError(
                f"say what to look for with `label`: {self.model} was trained on {', '.join(self.labels[:10])}"
            )
        return self.labels[0]


def group_by_image(
    examples: Iterable[tuple[Key, Example]], on_unreadable: Callable[[Key], object] = lambda key: None
) -> Iterator[Photo[Key]]:
    """Turn (key, example) pairs into photos. Consecutive examples with the same image share one photo.

    An image that cannot be decoded is skipped with a warning, and `on_unreadable` is called with each of its keys.
    """
    for (file, size), group in itertools.groupby(examples, lambda pair: (pair[1].image, pair[1].size)):
        # Text-only examples stay apart, so that a group is never larger than one image's labels.
        for part in [list(group)] if file else ([pair] for pair in group):
            try:
                image = None if file is None else decode_image(file, f"row {part[0][1].id}")
            except UserError as error:
                warn(f"{error}; it is skipped")
                for key, _ in part:
                    on_unreadable(key)
                continue
            yield Photo(image, size, [Question(key, example.query, example.text) for key, example in part])


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()


def _as_batch(images: Any) -> Iterable[object]:
    if isinstance(images, np.ndarray):
        return images if images.ndim == 4 else [images]
    is_one = isinstance(images, str | bytes | Mapping) or not isinstance(images, Iterable)
    return [images] if is_one else images


def _as_labels(labels: Any) -> list[str]:
    listed = list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str | bytes) else [labels]
    for label in listed:
        if not isinstance(label, str):
            raise UserError(f"a label must be a string, not {type(label).__name__}; `predict_labels` takes several")
    return list(dict.fromkeys(listed))
