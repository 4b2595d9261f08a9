"""A loaded model that answers questions about images."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from PIL import Image, ImageOps

from pointing.errors import UserError
from pointing.example import Size
from pointing.images import decode_image, read_image_file, to_rgb
from pointing.inference.decoding import Request, decode
from pointing.inference.stock import decode_stock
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

    @property
    def mode(self) -> str:
        return self.format.mode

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
            self.chat.canvas(size)
        except UserError as error:
            raise UserError(f"{source}: {error}") from None

    @property
    def default_label(self) -> str:
        """The one label that the model was trained on, or `objects` for a model that Pointing did not train."""
        labels = self.info.training_data.labels if self.info else ["objects"]
        if len(labels) > 1:
            raise UserError(f"say what to look for with --label: {self.model} was trained on {', '.join(labels[:10])}")
        return labels[0]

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
        return {"weights": digest.hexdigest() if files else str(self.model), "dtype": self._asked_dtype} | settings

    def predict(self, images: Picture | Iterable[Picture], label: str | None = None) -> list[Reply]:
        """A reply for each file, file's content or Pillow image, in order, with points in upright pixels."""
        label, images = label or self.default_label, [images] if isinstance(images, Picture) else images
        prompt, upright = self.question(label), map(_upright, images)
        replies = dict(self.stream((index, image, prompt, image.size) for index, image in enumerate(upright)))
        return [replies[index] for index in range(len(replies))]

    def question(self, label: str, text: str | None = None) -> str:
        return fill_prompt(self.prompt, label, text)

    def stream(self, questions: Iterable[tuple[Key, Image.Image | None, str, Size]]) -> Iterator[tuple[Key, Reply]]:
        """Answer (key, RGB image, `question`, size) lazily and in batches. A reply comes with its key as it ends.

        Points are given in pixels of `size`, which a text-only example has too.
        """
        pending = {}

        def requests() -> Iterator[Request]:
            for index, (key, image, question, size) in enumerate(questions):
                pending[index] = key, self.chat.canvas(size) if image else Canvas(size if all(size) else (100, 100))
                yield Request(question, image)

        generate = decode if self.fast_path else decode_stock
        for done in generate(self.network, self.chat, requests(), self.batch_size, self.max_new_tokens):
            key, canvas = pending.pop(done.index)
            yield key, replace(read_reply(done.text, done.truncated, self.format, canvas), tokens=done.tokens)

    def unfamiliar(self, image: Image.Image, label: str) -> str | None:
        """A warning, if the model was trained from scratch on scenes unlike this one."""
        if self.info is None or self.info.base_model is not None:
            return None
        differences = "; ".join(self.info.training_data.differences(image, label))
        return f"unlike the scenes that this model was trained on from scratch ({differences})" if differences else None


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
