"""The backend that asks an OpenAI-compatible chat endpoint, such as vLLM, SGLang or a hosted model."""

import base64
import itertools
import math
import os
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from pointing.console import warn
from pointing.errors import UserError, import_extra
from pointing.example import Size
from pointing.images import encode_png
from pointing.inference.backends import Alternatives, Backend, Completion, KeepFrom, Request

KEY_VARIABLE = "OPENAI_API_KEY"
DEFAULT_TIMEOUT = 600.0
MAX_RETRIES = 3
_OPTIONAL_PARAMETERS = {"temperature": {"temperature": 0}, "logprobs": {"logprobs": True, "top_logprobs": 5}}
"""What some servers refuse, by the word that their error then contains."""
_MAX_WARNINGS = 3


class ServerBackend(Backend):
    """A model behind `/chat/completions`. The API key comes from `OPENAI_API_KEY`, if the server needs one.

    Args:
        model: The name that the server knows the model by.
        base_url: The API's address, such as `http://localhost:8000/v1`.
        concurrency: The most requests in flight.
        max_pixels: Images are scaled down to at most this many pixels before they are sent.
        timeout: Seconds to wait for each attempt at a request.
    """

    def __init__(self, model: str, base_url: str, concurrency: int, max_pixels: int | None, timeout: float) -> None:
        address = urlsplit(base_url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise UserError("--base-url must be an address such as http://localhost:8000/v1")
        if address.username or address.query:
            raise UserError(f"--base-url cannot hold a login or a query; put the key in {KEY_VARIABLE}")
        self._openai = import_extra("openai", "server", "--base-url")
        self.model, self.base_url, self.concurrency, self.max_pixels = model, base_url, concurrency, max_pixels
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client = self._openai.OpenAI(
            base_url=base_url, api_key=self._key or "none", timeout=timeout, max_retries=MAX_RETRIES
        )
        self._refused: set[str] = set()
        self._warnings: set[str] = set()

    def generate(
        self, requests: Iterable[Request], max_new_tokens: int, keep_from: KeepFrom | None = None
    ) -> Iterator[Completion]:
        if keep_from:
            raise UserError("a server cannot cut its context, so it has no sliding window; set --window 0")
        outcomes: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

        def work(index: int, request: Request) -> None:
            try:
                outcomes.put((index, _completion(index, self._ask(request, max_new_tokens))))
            except Exception as error:
                outcomes.put((index, error))

        waiting, in_flight, unreachable = enumerate(requests), 0, 0
        while True:
            for job in itertools.islice(waiting, self.concurrency - in_flight):
                # Daemon threads, so that Ctrl-C does not wait for the requests in flight.
                threading.Thread(target=work, args=job, daemon=True).start()
                in_flight += 1
            if not in_flight:
                return
            (index, outcome), in_flight = outcomes.get(), in_flight - 1
            unreachable = unreachable + 1 if type(outcome) is self._openai.APIConnectionError else 0
            if unreachable > self.concurrency or (unreachable and not in_flight and index < self.concurrency):
                raise UserError(f"cannot connect to {self.base_url}; is the server running?")
            yield self._failure(index, outcome) if isinstance(outcome, Exception) else outcome

    def input_size(self, size: Size) -> None:
        """The API does not say how a server resizes an image."""

    def fingerprint(self) -> dict[str, Any]:
        """The address is left out, so that an evaluation can resume after its server has moved."""
        return {"served": self.model, "max_pixels": self.max_pixels}

    def unload(self) -> None:
        """The weights are the server's."""

    def _ask(self, request: Request, max_new_tokens: int) -> Any:
        content: list[dict[str, Any]] = [{"type": "text", "text": request.prompt}]
        if request.image is not None:
            content.insert(0, {"type": "image_url", "image_url": {"url": _data_url(request.image, self.max_pixels)}})
        while True:
            refused = set(self._refused)
            parameters = {"max_completion_tokens" if "max_tokens" in refused else "max_tokens": max_new_tokens}
            for name in _OPTIONAL_PARAMETERS.keys() - refused:
                parameters |= _OPTIONAL_PARAMETERS[name]
            try:
                messages = [{"role": "user", "content": content}]
                return self._client.chat.completions.create(model=self.model, messages=messages, **parameters)
            except (self._openai.BadRequestError, self._openai.UnprocessableEntityError) as error:
                named = {name for name in _OPTIONAL_PARAMETERS.keys() - refused if name in error.message}
                if "max_completion_tokens" in error.message:
                    named |= {"max_tokens"} - refused
                if not named:
                    raise
                if "temperature" in named:
                    self._warn_once("the server refuses a temperature of 0, so its replies are sampled")
                self._refused |= named

    def _failure(self, index: int, error: Exception) -> Completion:
        """A failed completion, or a `UserError` if every other request would fail in the same way."""
        openai, message = self._openai, " ".join(str(error).split())
        message = (message.replace(self._key, "[key]") if self._key else message)[:300]
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            # The server's own message may quote a part of the key.
            problem = "refuses the key in" if self._key else "needs a key: set"
            raise UserError(f"{self.base_url} {problem} {KEY_VARIABLE} (status {error.status_code})")
        if isinstance(error, openai.NotFoundError):
            raise UserError(f"{self.base_url} has no model {self.model}, or should end in /v1: {message}")
        if not isinstance(error, openai.OpenAIError | ValueError):
            raise error
        self._warn_once(f"a request failed: {message}")
        return Completion(index, "", False, (), np.zeros(1, int), [], failed=True)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(message)
            warn(message)


def _data_url(image: Image.Image, max_pixels: int | None) -> str:
    """The image as a PNG, so that the server sees the pixels that a local model would."""
    if max_pixels and (scale := math.sqrt(max_pixels / math.prod(image.size))) < 1:
        size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        image = image.resize(size, Image.Resampling.BICUBIC)
    return "data:image/png;base64," + base64.b64encode(encode_png(image)).decode()


def _completion(index: int, response: Any) -> Completion:
    """Raises `ValueError` for a response without a reply. The client checks none of a response's fields."""
    choice = next(iter(getattr(response, "choices", None) or ()), None)
    text, reason = getattr(getattr(choice, "message", None), "content", None), getattr(choice, "finish_reason", None)
    if reason in ("content_filter", "abort", "error") or not ((isinstance(text, str) and text) or reason == "length"):
        raise ValueError(f"the response has no reply (finish_reason: {reason})")
    text = text or ""
    steps = getattr(getattr(choice, "logprobs", None), "content", None) or []
    if not "".join(step.token for step in steps).startswith(text):
        steps = []
    offsets = np.cumsum([len(text.lstrip()) - len(text), *(len(step.token) for step in steps)])
    return Completion(index, text.strip(), reason == "length", (), offsets, list(map(_alternatives, steps)))


def _alternatives(step: Any) -> Alternatives:
    others = [other for other in step.top_logprobs or () if other.token != step.token]
    return [(one.token, math.exp(one.logprob)) for one in (step, *others)]
