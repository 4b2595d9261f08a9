"""A loaded model that answers questions about images."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from PIL import Image, ImageOps

from pointing.errors import UserError
from pointing.example import Example, Size
from pointing.images import decode_image, read_image_file, to_rgb
from pointing.inference.confidence import with_confidences
from pointing.inference.decoding import Request, decode
from pointing.inference.familiarity import FamiliarityCheck
from pointing.inference.stock import decode_stock
from pointing.inference.tiled import choose_tiling, combine_replies, merging_radius
from pointing.inference.tiles import Tile
from pointing.models.chat import Chat
from pointing.models.loading import load_family, load_info, load_weights
from pointing.plugins import is_plugin
from pointing.prompts import check_prompt, fill_prompt
from pointing.ranks import best_device
from pointing.replies import Reply, read_reply
from pointing.traces import Canvas, trace_format

Key = TypeVar("Key")
Picture = str | Path | bytes | Image.Image

DEFAULT_BATCH_SIZE = 8


@dataclass(frozen=True)
class Question(Generic[Key]):
    """What to count in an image. Its reply comes back with `key`."""

    key: Key
    label: str
    text: str | None = None


@dataclass(frozen=True)
class Photo(Generic[Key]):
    """An upright RGB image, or None for text alone, with every question about it. Points are in pixels of `size`."""

    image: Image.Image | None
    size: Size
    questions: Sequence[Question[Key]]


class Pointer:
    """A checkpoint folder or Hub model, with its trace format and prompt. The weights load on first use.

    What is left as None comes from the checkpoint's `pointing.json`, or else from the trace format and the machine.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        trace: str | None = None,
        prompt: str | None = None,
        dtype: str | None = None,
        device: str | None = None,
        batch_size: int | None = None,
        max_new_tokens: int | None = None,
        max_pixels: int | None = None,
        fast_path: bool = True,
        tile: int | str | None = "auto",
        views: int | None = None,
        min_confidence: float | None = None,
    ) -> None:
        self.model = model
        self.info = info = load_info(model)
        self.max_pixels = max_pixels or (info.max_pixels if info else None)
        self.chat = Chat(load_family(model, self.max_pixels))
        if trace is None and info and is_plugin(info.trace):
            raise UserError(
                f"{model} writes the trace format of {info.trace}, and code runs only when you name it: "
                f"add --trace with the path of that file"
            )
        trace = trace or (info.trace if info else self.chat.family.default_trace)
        self.trace, self.format = Path(trace).name, trace_format(trace)
        as_trained = info if info and info.trace == self.trace else None
        self.prompt_given = prompt is not None
        self._own_prompt = prompt if prompt is not None else as_trained.prompt if as_trained else None
        self.prompt = check_prompt(self.format.prompt if self._own_prompt is None else self._own_prompt)
        self.device = _usable_device(device)
        self.dtype = dtype or ("float32" if self.device.type == "cpu" else info.dtype if info else "auto")
        self._asked_dtype = dtype
        self.batch_size = batch_size or (info.batch_size if info else DEFAULT_BATCH_SIZE)
        self.max_new_tokens = max_new_tokens or (
            as_trained.max_new_tokens if as_trained else self.chat.token_budget(self.format, 0)
        )
        self.fast_path = fast_path
        self.crops = info.crops if info else None
        self.tiling = choose_tiling(self.crops, tile, views, min_confidence, self.format.has_points)
        """None if each image is answered whole, by the model's own text."""
        self.min_confidence = min_confidence

    @property
    def mode(self) -> str:
        return self.format.mode

    @property
    def counted_by(self) -> str:
        """Where an answer comes from: `stated total`, `points` (their number), or `tile totals` (added up)."""
        if self.tiling and not self.format.has_points:
            return "tile totals"
        return "stated total" if self.format.states_total and not self.tiling else "points"

    def adopt_prompt(self, prompt: str | None) -> None:
        """Ask with a dataset's prompt, unless one was given or trained with, or the format needs its own."""
        if self._own_prompt is None and prompt is not None and not self.format.needs_own_prompt:
            self.prompt = check_prompt(prompt)

    def limit_pixels(self, max_pixels: int) -> None:
        self.chat.family.limit_pixels(max_pixels)
        self.max_pixels, self.chat = max_pixels, Chat(self.chat.family)

    def check_size(self, size: Size, source: object) -> None:
        """Refuse an image that the model's processor cannot take, such as a very narrow one."""
        try:
            if self.tiling and self.tiling.side:
                self.tiling.check(size)
            else:
                self.chat.canvas(size)
        except UserError as error:
            raise UserError(f"{source}: {error}") from None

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

    @cached_property
    def network(self) -> Any:
        """The transformers model."""
        network = load_weights(self.model, self.dtype, attention="sdpa").to(self.device).eval()
        if self.fast_path:
            self.chat.family.speed_up(network)
        return network

    def unload(self) -> None:
        """Free the weights. They load again when they are next needed."""
        self.__dict__.pop("network", None)
        torch.cuda.empty_cache()

    def fingerprint(self) -> dict[str, Any]:
        """What decides this model's replies. A folder is known by its weights, so it may be moved."""
        digest = hashlib.sha256()
        files = sorted(Path(self.model).glob("*.safetensors"))
        for path in files:
            with path.open("rb") as file:
                # Samples from all through the file: hashing a 7B model whole would take a minute.
                for offset in range(0, path.stat().st_size, max(4096, path.stat().st_size // 1024)):
                    file.seek(offset)
                    digest.update(file.read(4096))
        settings = {name: getattr(self, name) for name in ("trace", "prompt", "max_pixels", "max_new_tokens")}
        if self.tiling:
            thresholds = self.info.min_confidence if self.info and self.min_confidence is None else self.min_confidence
            settings |= {"tiling": asdict(self.tiling), "min_confidence": thresholds}
        return {"weights": digest.hexdigest() if files else str(self.model), "dtype": self._asked_dtype} | settings

    def predict(self, images: Picture | Iterable[Picture], label: str | None = None) -> list[Reply]:
        """A reply for each file, file's content or Pillow image, in order, with points in upright pixels."""
        label = label or self.default_label
        return [replies[label] for replies in self.predict_labels(images, [label])]

    def predict_labels(
        self, images: Picture | Iterable[Picture], labels: Sequence[str] | None = None
    ) -> list[dict[str, Reply]]:
        """Count several labels in one pass over each image.

        Args:
            images: A file, a file's content or a Pillow image, or several.
            labels: What to count. By default, every label that the model was trained on.

        Returns:
            For each image, in order, a reply for each label.

        Example:
            >>> [replies] = Pointer("runs/cells/point").predict_labels("smear.jpg")
            >>> replies["RBC"].answer
        """
        labels = list(dict.fromkeys([labels] if isinstance(labels, str) else labels or self.labels))
        familiarity = FamiliarityCheck(self)

        def photos() -> Iterator[Photo[tuple[int, str]]]:
            for index, image in enumerate(map(_upright, [images] if isinstance(images, Picture) else images)):
                familiarity.check(f"image {index}", image, labels)
                yield Photo(image, image.size, [Question((index, label), label) for label in labels])

        replies = dict(self.answer(photos()))
        return [{label: replies[index, label] for label in labels} for index in range(len(replies) // len(labels))]

    def answer(self, photos: Iterable[Photo[Key]]) -> Iterator[tuple[Key, Reply]]:
        """Answer every question, in tiles if this pointer has a tiling. A reply comes with its key as it ends."""
        tiling = self.tiling
        pending: dict[int, tuple[Question[Key], Size, list[Tile], dict[int, Reply]]] = {}

        def requests() -> Iterator[tuple[tuple[int, int], Image.Image | None, str, Size]]:
            numbers = itertools.count()
            for photo in photos:
                tiles = tiling.tiles(photo.size) if tiling and photo.image else []
                pictures = tiling.cut(photo.image, tiles) if tiling and photo.image else [photo.image]
                prompts = {}
                for question, number in zip(photo.questions, numbers, strict=False):
                    pending[number] = question, photo.size, tiles, {}
                    prompts[number] = self.question(question.label, question.text)
                # The questions about one picture follow each other, so that they share its pass through the tower.
                for index, picture in enumerate(pictures):
                    for number, prompt in prompts.items():
                        yield (number, index), picture, prompt, picture.size if picture else photo.size

        for (number, index), reply in self.stream(requests()):
            question, size, tiles, replies = pending[number]
            replies[index] = reply
            if len(replies) >= len(tiles):
                del pending[number]
                answered = [(tile, replies[index]) for index, tile in enumerate(tiles)]
                yield question.key, self._combine(answered, size, question.label) if tiles else reply

    def _combine(self, replies: list[tuple[Tile, Reply]], size: Size, label: str) -> Reply:
        assert self.tiling
        threshold = self.min_confidence
        if threshold is None and self.info and self.info.min_confidence:
            threshold = self.info.min_confidence.get(label)
        radius = merging_radius(self.crops, label, replies[0][0])
        return combine_replies(replies, self.tiling, self.format, Canvas(size), label, radius, threshold)

    def question(self, label: str, text: str | None = None) -> str:
        return fill_prompt(self.prompt, label, text)

    def stream(self, questions: Iterable[tuple[Key, Image.Image | None, str, Size]]) -> Iterator[tuple[Key, Reply]]:
        """Answer (key, RGB image, `question`, size) lazily, in batches and untiled.

        A reply comes with its key as it ends. Points are given in pixels of `size`, which a text-only example has too.
        """
        pending = {}

        def requests() -> Iterator[Request]:
            for index, (key, image, question, size) in enumerate(questions):
                pending[index] = key, self.chat.canvas(size) if image else Canvas(size if all(size) else (100, 100))
                yield Request(question, image)

        generate = decode if self.fast_path else decode_stock
        for done in generate(self.network, self.chat, requests(), self.batch_size, self.max_new_tokens):
            key, canvas = pending.pop(done.index)
            reply = read_reply(done.text, done.truncated, self.format, canvas)
            points = reply.points and with_confidences(
                reply.points, done.text, self.chat.token_edges(done.tokens), done.alternatives, self.format, canvas
            )
            yield key, replace(reply, points=points, tokens=done.tokens)


def photos_of(rows: Iterable[tuple[Key, Example]]) -> Iterator[Photo[Key]]:
    """Dataset rows, each with a key, as photos. Consecutive rows about one image share it."""
    for (file, size), group in itertools.groupby(rows, lambda row: (row[1].image, row[1].size)):
        # Text-only rows have nothing to share, and one image's rows are bounded by its labels.
        for part in [list(group)] if file else ([row] for row in group):
            image = decode_image(file, f"row {part[0][1].id}") if file else None
            yield Photo(image, size, [Question(key, example.query, example.text) for key, example in part])


def _upright(image: Picture) -> Image.Image:
    if isinstance(image, Image.Image):
        return to_rgb(ImageOps.exif_transpose(image))
    return decode_image(image) if isinstance(image, bytes) else decode_image(read_image_file(Path(image)), image)


def _usable_device(name: str | None) -> torch.device:
    if name is None:
        return best_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"device {name!r} is not available here; try {best_device()}") from None
