"""`Pointer`: from images to parsed replies. It fills in prompts, cuts tiles, calls a backend and merges the results."""

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
from pointing.inference.backends.local import LocalBackend
from pointing.inference.confidence import with_confidences
from pointing.inference.distribution_shift import DistributionShiftCheck, describe_scale_shift
from pointing.inference.labels import TrainedLabels, as_labels
from pointing.inference.merging import combine_replies, merging_radii
from pointing.inference.model_handle import ModelHandle, digest_files, open_local, open_served
from pointing.inference.settings import PointerSettings
from pointing.inference.tiles import Tile, Tiling, choose_tiling
from pointing.models.chat import Chat
from pointing.plugins import is_plugin
from pointing.prompts import QUESTION, check_prompt, fill_prompt, refuse_control_tokens
from pointing.questions.basic import asks_for_words
from pointing.runs.checkpoint import CheckpointInfo
from pointing.scoring.intervals import CountErrors
from pointing.traces import Canvas, TraceFormat, native_trace, trace_format
from pointing.traces.reply import FAILED, Cost, Reply, parse_reply
from pointing.traces.window import SlidingWindow
from pointing.transforms import CropSettings

Key = TypeVar("Key")
ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

DEFAULT_BATCH_SIZE = 8
DEFAULT_SERVED_TOKENS = 2048


@dataclass(frozen=True)
class Question(Generic[Key]):
    """A label to count in an image, or a question about it. The reply is returned with `key`."""

    key: Key
    label: str
    text: str | None = None
    question: str | None = None
    in_words: bool | None = False
    """Whether the answer is text. None if that is not known."""

    @classmethod
    def of(cls, key: Key, example: Example) -> "Question[Key]":
        return cls(key, example.query, example.text, example.question, example.question_type.in_words)

    @classmethod
    def asked(cls, key: Key, question: str) -> "Question[Key]":
        """A user's own question, whose kind of answer is judged by its wording."""
        return cls(key, "objects", None, question, asks_for_words(question) or None)


@dataclass(frozen=True)
class Photo(Generic[Key]):
    """An upright RGB image (None for text alone) and every question about it. Points are in pixels of `size`."""

    image: Image.Image | None
    size: Size
    questions: Sequence[Question[Key]]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Pointer:
    """A model that points at and counts objects. Its weights are loaded on first use.

    An argument left as None takes its value from the checkpoint's `pointing.json` or, for a model that Pointing did not
    train, from the trace format and the machine. A `Pointer` is immutable: to ask in another way, give `predict` the
    settings to override, or use `with_settings`.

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
        tile: A tile's side in pixels of the original image, `off`, or `auto` to tile as in training. None is
            `auto`, except that an image at another scale than the training images is refused.
        views: The number of mirrored and shifted views that vote on each point.
        min_confidence: Points with a lower confidence are dropped. A mapping such as `{"RBC": 0.4}` sets it for some
            labels, and the others keep the checkpoint's thresholds.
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

    handle: ModelHandle
    settings: PointerSettings
    """As they were given. The fields below hold the values in effect."""
    trace: str
    format: TraceFormat
    prompt: str
    batch_size: int
    max_new_tokens: int
    image_reader: ImageReader
    tiling: Tiling | None
    """None if every image is shown whole."""
    window: SlidingWindow | None
    trained_labels: TrainedLabels
    count_errors: dict[str, CountErrors]
    """The held-out errors of the labels that are asked about as they were in calibration, which give intervals."""
    _dataset_prompt: str | None
    _trace_digest: str | None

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
        tile: int | str | None = None,
        views: int | None = None,
        min_confidence: float | Mapping[str, float] | None = None,
        window: int | None = None,
        use_kernels: bool = False,
        base_url: str | None = None,
        timeout: float | None = None,
        bands: str | Sequence[int] | None = None,
        api_key_env: str | None = None,
    ) -> None:
        settings = PointerSettings(
            trace, prompt, batch_size, max_new_tokens, tile, views, min_confidence, window, bands
        )
        if base_url is not None:
            if dtype or device or use_kernels:
                raise UserError("--dtype, --device and --use-kernels cannot go with --base-url")
            handle = open_served(os.fspath(model), max_pixels, base_url, api_key_env, timeout)
        elif timeout or api_key_env:
            raise UserError(f"--{'timeout' if timeout else 'api-key-env'} is for a served model, and needs --base-url")
        else:
            handle = open_local(model, max_pixels, device, dtype, use_kernels)
        _resolve(self, handle, settings, None)

    def with_settings(self, **settings: Any) -> "Pointer":
        """Make a `Pointer` that shares this one's weights, and asks in another way.

        Args:
            **settings: Any of `trace`, `prompt`, `batch_size`, `max_new_tokens`, `tile`, `views`, `min_confidence`,
                `window` and `bands`. None restores the checkpoint's own value.

        Returns:
            A new `Pointer`. This one is unchanged.

        Example:
            >>> careful = pointer.with_settings(views=4, min_confidence=0.3)
        """
        return _resolve(copy.copy(self), self.handle, self.settings.override(settings), self._dataset_prompt)

    def with_dataset_prompt(self, prompt: str | None) -> "Pointer":
        """A copy that uses a dataset's prompt, unless one was given or trained with, or the format needs its own."""
        return _resolve(copy.copy(self), self.handle, self.settings, prompt)

    def with_handle(self, handle: ModelHandle) -> "Pointer":
        """A copy that asks another model with the same settings."""
        return _resolve(copy.copy(self), handle, self.settings, self._dataset_prompt)

    def predict(
        self, images: ImageInput | Iterable[ImageInput], label: str | None = None, **settings: Any
    ) -> list[Reply]:
        """Point at and count the objects of one label.

        Args:
            images: One image or several. An image is a path, the bytes of a file, a Pillow image or a NumPy array of
                (height, width) or (height, width, channels) in RGB order. A 4-D array is a batch.
            label: What to count. It may be left out if the model was trained on one label.
            **settings: Overrides for this call alone, as for `with_settings`.

        Returns:
            A reply for each image, in order, with points in pixels of the upright image.

        Example:
            >>> [reply.answer for reply in pointer.predict(["a.jpg", "b.jpg"], "RBC", views=2)]
        """
        if label in (None, "") and len(self.labels) > 1:
            trained = ", ".join(self.labels[:10])
            raise UserError(f"say what to look for with `label`: {self.model} was trained on {trained}")
        labels = None if label is None or label == "" else [label]
        return [reply for replies in self.predict_labels(images, labels, **settings) for reply in replies.values()]

    def predict_labels(
        self, images: ImageInput | Iterable[ImageInput], labels: Sequence[str] | None = None, **settings: Any
    ) -> list[dict[str, Reply]]:
        """Count several labels in one pass over each image.

        Args:
            images: One image or several, as for `predict`.
            labels: What to count, subject to `resolve_labels`. By default, every label that the model was trained on.
            **settings: Overrides for this call alone, as for `with_settings`.

        Returns:
            For each image, in order, a reply for each label.

        Example:
            >>> [replies] = pointer.predict_labels("smear.jpg")
            >>> replies["RBC"].answer
        """
        if settings:
            return self.with_settings(**settings).predict_labels(images, labels)
        labels = as_labels(labels) or self.labels
        self.resolve_labels(labels)
        shift_check = DistributionShiftCheck(self.handle, self.tiling)

        def photos() -> Iterator[Photo[tuple[int, str]]]:
            for index, image in enumerate(map(self.image_reader.read, _as_batch(images))):
                self.check_scale(image.size, f"image {index}")
                shift_check.check(f"image {index}", image, labels)
                yield Photo(image, image.size, [Question((index, label), label) for label in labels])

        replies = dict(self.answer(photos()))
        return [{label: replies[index, label] for label in labels} for index in range(len(replies) // len(labels))]

    def ask(self, images: ImageInput | Iterable[ImageInput], question: str, **settings: Any) -> list[Reply]:
        """Ask a question of your own, such as where something is.

        Args:
            images: One image or several, as for `predict`. Each is shown whole.
            question: Plain text, which the trace format's instruction follows. A `prompt` with `{question}` replaces
                that instruction.
            **settings: Overrides for this call alone, as for `with_settings`.

        Returns:
            A reply for each image, in order. Its answer is text, True or False, or the number of its points.

        Example:
            >>> [reply] = pointer.ask("table.jpg", "Point to the cup left of the plate.")
        """
        if not isinstance(question, str) or not question.strip():
            raise UserError(f"the question must be text, not {question!r:.40}")
        pointer = self.with_settings(**settings)
        photos = (
            Photo(image, image.size, [Question.asked(index, question)])
            for index, image in enumerate(map(pointer.image_reader.read, _as_batch(images)))
        )
        return [reply for _, reply in sorted(pointer.answer(photos), key=lambda pair: pair[0])]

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
        given = [label for label in as_labels(labels) if label.strip()] or self.labels
        resolved = list(dict.fromkeys(self.trained_labels.find(label) or label for label in given))
        for label in resolved:
            self.trained_labels.check(label, self.prompt)
        if len(resolved) > 1 and self.settings.prompt is not None and "{label}" not in self.prompt:
            raise UserError(
                f"the prompt {self.prompt!r} has no {{label}}, so every label would get the same count; "
                "put {label} in --prompt, or name one --label"
            )
        return resolved

    def answer(self, photos: Iterable[Photo[Key]]) -> Iterator[tuple[Key, Reply]]:
        """Answer every question, in tiles if `tiling` is set. Each reply is yielded with its key when it is ready."""
        pending: dict[int, tuple[Question[Key], Size, dict[int, Tile], dict[int, Reply], str | None]] = {}

        def requests() -> Iterator[tuple[tuple[int, int], Image.Image | None, str, Size]]:
            numbers = itertools.count()
            for photo in photos:
                tiling = self._tiling_for(photo.size)
                if tiling and any(question.question for question in photo.questions):
                    raise UserError("a question is about the whole image, and not its tiles: set --tile off --views 1")
                tiles = tiling.tiles(photo.size) if tiling and photo.image else []
                prompts, asked, review = {}, {}, self._review(photo)
                for question, number in zip(photo.questions, numbers, strict=False):
                    label = self.trained_labels.find(question.label) or question.label
                    levels = self.crops.levels_of(label) if self.crops and tiling and tiling.coarser else [0]
                    asked[number] = {index: tile for index, tile in enumerate(tiles) if tile.level in levels}
                    pending[number] = replace(question, label=label), photo.size, asked[number], {}, review
                    prompts[number] = self.user_turn(pending[number][0])
                pictures = tiling.cut(photo.image, tiles) if tiling and photo.image else [photo.image]
                # Questions about one picture are adjacent, so that they share its pass through the vision tower.
                for index, picture in enumerate(pictures):
                    for number, prompt in prompts.items():
                        if not tiles or index in asked[number]:
                            yield (number, index), picture, prompt, picture.size if picture else photo.size
                # An orthomosaic must be freed before the next one is decoded.
                del photo, pictures

        for (number, index), reply in self.stream(requests(), self.window, lambda key: pending[key[0]][0].in_words):
            question, size, tiles, replies, review = pending[number]
            replies[index] = reply
            if len(replies) >= len(tiles):
                del pending[number]
                answered = [(tile, replies[index]) for index, tile in tiles.items()]
                reply = self._merge(answered, size, question.label) if tiles else reply
                yield question.key, reply if review is None else replace(reply, review=review)

    def stream(
        self,
        questions: Iterable[tuple[Key, Image.Image | None, str, Size]],
        window: SlidingWindow | None = None,
        in_words: Callable[[Key], bool | None] = lambda key: False,
    ) -> Iterator[tuple[Key, Reply]]:
        """Generate and parse a reply to each (key, RGB image, prompt, size), lazily and without tiling.

        Each reply is yielded with its key when it is ready. Points are in pixels of `size`, even without an image.
        Without a `window` the model attends to its whole trace, as the analyses require. `in_words` says of a key
        whether its answer is text.
        """
        pending = {}

        def requests() -> Iterator[Request]:
            for index, (key, image, prompt, size) in enumerate(questions):
                pending[index] = key, Canvas.of(size, self.backend.input_size(size) if image else None)
                yield Request(prompt, image)

        keep_from = window.keep_from if window else None
        for completion in self.backend.generate(requests(), self.batch_size, self.max_new_tokens, keep_from):
            key, canvas = pending.pop(completion.index)
            if completion.failed:
                yield key, FAILED
                continue
            reply = parse_reply(completion.text, completion.truncated, self.format, canvas, in_words(key))
            points = with_confidences(reply.points, completion, self.format, canvas)
            yield key, replace(reply, points=points, tokens=completion.tokens, cost=completion.cost)

    def _tiling_for(self, size: Size) -> Tiling | None:
        """None if an image of this size is shown whole, so that the reply is the model's own text."""
        is_whole = self.tiling and self.settings.min_confidence is None and self.tiling.leaves_whole(size)
        return None if is_whole else self.tiling

    def _merge(self, replies: list[tuple[Tile, Reply]], size: Size, label: str) -> Reply:
        assert self.tiling
        given = self.settings.min_confidence
        threshold = given.get(label) if isinstance(given, Mapping) else given
        if threshold is None and self.info and self.info.min_confidence:
            threshold = self.info.min_confidence.get(label)
            points = (point for _, reply in replies for point in reply.points)
            if threshold is not None and any(point.span and point.confidence is None for point in points):
                raise UserError(
                    "the checkpoint's thresholds apply to confidences, and the server gives no log-probabilities to "
                    "compute them from; run the model locally or with vLLM, or set --min-confidence 0.5 to keep the "
                    "points that half of the tiles vote for"
                )
        coordinates = self.chat.family.coordinate_tokens if self.handle.chat else None
        radii = merging_radii(self.crops, label, dict(replies), coordinates.bins if coordinates else None)
        merged = combine_replies(replies, self.tiling, self.format, Canvas(size), label, radii, threshold)
        errors = self.count_errors.get(label)
        interval = errors.interval(merged.answer) if errors and type(merged.answer) is int else None
        return replace(merged, cost=Cost.total(reply.cost for _, reply in replies), interval=interval)

    def _review(self, photo: Photo[Any]) -> str | None:
        """A photo is compared at the scale of its tiles, so the right `tile` makes up for another magnification."""
        if not (self.info and self.info.appearance and self.crops and photo.image):
            return None
        scale = self.tiling.scale if self.tiling and self.tiling.side else self.crops.scale
        return self.info.appearance.difference(photo.image, scale) or ""

    def question(self, label: str, text: str | None = None) -> str:
        """The prompt for one label."""
        return fill_prompt(self.prompt, label, text)

    def user_turn(self, asked: Question[Any]) -> str:
        """The text that the model is given for a label or a question."""
        if asked.question is not None and self.settings.prompt is not None and QUESTION not in self.prompt:
            raise UserError(f"the prompt {self.prompt!r:.60} leaves out the question; put {QUESTION} in --prompt")
        if asked.question is not None:
            (self.handle.chat.without_control_tokens if self.handle.chat else refuse_control_tokens)(asked.question)
        return self.format.ask(self.prompt, asked.label, asked.text, asked.question, asked.in_words)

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
        if self.settings.tile is None and (shift := describe_scale_shift(self.handle, self.tiling, size)):
            raise UserError(f"{source} is {shift}; set one of the two")

    def fingerprint(self) -> dict[str, Any]:
        """Everything that determines the replies, as JSON values.

        The device and the batch size change only rounding. They are left out, so that a job can resume elsewhere.
        """
        values: dict[str, Any] = {"trace": self.trace, "prompt": self.prompt, "max_new_tokens": self.max_new_tokens}
        if self.tiling:
            thresholds, trained = self.settings.min_confidence, self.info.min_confidence if self.info else None
            if thresholds is None:
                thresholds = trained
            elif isinstance(thresholds, Mapping):
                thresholds = {**(trained or {}), **thresholds}
            values |= {"tiling": self.tiling.to_json(), "min_confidence": thresholds}
        optional = {
            "window": self.window and self.window.points,
            "bands": list(self.image_reader.bands or ()),
            "trace_code": self._trace_digest,
            "checkpoint": self.handle.served_digest,
        }
        return self.backend.fingerprint() | values | {name: value for name, value in optional.items() if value}

    def unload(self) -> None:
        """Free the weights, for every `Pointer` that shares them. They are loaded again when they are next needed."""
        self.backend.unload()

    @property
    def model(self) -> str | Path:
        return self.handle.name

    @property
    def info(self) -> CheckpointInfo | None:
        return self.handle.info

    @property
    def crops(self) -> CropSettings | None:
        return self.info.crops if self.info else None

    @property
    def backend(self) -> Backend:
        return self.handle.backend

    @property
    def is_served(self) -> bool:
        return not isinstance(self.backend, LocalBackend)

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
    def chat(self) -> Chat:
        return self.handle.chat or self.local.chat

    @property
    def mode(self) -> str:
        return self.format.mode

    @property
    def labels(self) -> list[str]:
        """The labels that the model was trained on, or `objects` for a model that Pointing did not train."""
        return list(self.trained_labels.names)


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
            yield Photo(image, size, [Question.of(key, example) for key, example in part])


def _resolve(pointer: Pointer, handle: ModelHandle, settings: PointerSettings, dataset_prompt: str | None) -> Pointer:
    """Fill in the fields of a new instance. A setting that was not given comes from the checkpoint."""
    info, trace = handle.info, settings.trace or _default_trace(handle)
    text_format = trace_format(trace)
    if text_format.frame == "resized_pixels" and not isinstance(handle.backend, LocalBackend):
        raise UserError(
            f"{Path(trace).name} points are in pixels of the image as the server resized it, and the API does not "
            "report that size; use a trace in percent or thousandths, or run the model locally"
        )
    # A checkpoint's prompt, token budget and window suit only the format that it was trained with.
    if info and info.trace == Path(trace).name:
        prompt, budget, window = info.prompt, info.max_new_tokens, info.window
    else:
        prompt = text_format.prompt if dataset_prompt is None or text_format.needs_own_prompt else dataset_prompt
        budget, window = handle.chat.token_budget(text_format, 0) if handle.chat else DEFAULT_SERVED_TOKENS, 0
    window = window if settings.window is None else settings.window
    trained_batch = info.batch_size if info and isinstance(handle.backend, LocalBackend) else DEFAULT_BATCH_SIZE
    labels = TrainedLabels(info)
    if isinstance(settings.min_confidence, Mapping):
        settings = replace(settings, min_confidence=labels.respell_thresholds(settings.min_confidence) or None)
    has_threshold = settings.min_confidence is not None
    trained_bands = info.training_data.source.get("bands") if info else None
    vars(pointer).update(
        handle=handle,
        settings=settings,
        trace=Path(trace).name,
        format=text_format,
        prompt=check_prompt(prompt if settings.prompt is None else settings.prompt),
        batch_size=settings.batch_size or trained_batch,
        max_new_tokens=settings.max_new_tokens or budget,
        image_reader=ImageReader(parse_bands(trained_bands if settings.bands is None else settings.bands)),
        tiling=choose_tiling(info, settings.tile, settings.views, has_threshold, text_format.has_points),
        window=SlidingWindow(text_format, window) if window and text_format.has_points else None,
        trained_labels=labels,
        _dataset_prompt=dataset_prompt,
        _trace_digest=digest_files([Path(trace).expanduser()]) if is_plugin(trace) else None,
    )
    vars(pointer).update(count_errors=_errors_that_hold(pointer))
    return pointer


def _errors_that_hold(pointer: Pointer) -> dict[str, CountErrors]:
    info, given = pointer.info, pointer.settings.min_confidence
    if not (info and info.count_errors and info.min_confidence):
        return {}
    if (pointer.trace, pointer.prompt) != (info.trace, info.prompt) or pointer.tiling != choose_tiling(info):
        return {}
    changed = given if isinstance(given, Mapping) else dict.fromkeys(info.min_confidence, given)
    usual = {label for label, trained in info.min_confidence.items() if changed.get(label) in (None, trained)}
    return {label: errors for label, errors in info.count_errors.items() if label in usual}


def _default_trace(handle: ModelHandle) -> str:
    if handle.info is None:
        if handle.chat is None:
            return native_trace(str(handle.name))
        return handle.chat.family.default_trace or native_trace(handle.chat.family.name)
    if is_plugin(handle.info.trace):
        raise UserError(
            f"{handle.name} writes the trace format of {handle.info.trace}, and code runs only when you name it: "
            "add --trace with the path of that file"
        )
    return handle.info.trace


def _as_batch(images: Any) -> Iterable[object]:
    if isinstance(images, np.ndarray):
        return images if images.ndim == 4 else [images]
    is_one = isinstance(images, str | bytes | Mapping) or not isinstance(images, Iterable)
    return [images] if is_one else images
