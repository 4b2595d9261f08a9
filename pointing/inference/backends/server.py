"""The backend that asks an OpenAI-compatible chat endpoint, such as vLLM, SGLang or a hosted model."""

import base64
import hashlib
import itertools
import json
import math
import os
import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from pointing.atomic import write_text
from pointing.console import warn
from pointing.errors import UserError, import_extra
from pointing.example import Size
from pointing.images import encode_png
from pointing.inference.backends import Alternatives, Backend, Completion, KeepFrom, Request
from pointing.transforms import within_pixels

KEY_VARIABLE = "OPENAI_API_KEY"
DEFAULT_TIMEOUT = 600.0
MAX_RETRIES = 3
_OPTIONAL_PARAMETERS: dict[str, dict[str, Any]] = {
    "temperature": {"temperature": 0},
    "logprobs": {"logprobs": True, "top_logprobs": 5},
    # vLLM and SGLang otherwise take it from the model's generation config, and a trace is repetitive.
    "repetition_penalty": {"extra_body": {"repetition_penalty": 1.0}},
}
"""What some servers refuse, by the word that their error then contains."""
_MAX_WARNINGS = 3
UNANSWERED_REASONS = ("content_filter", "abort", "error")
"""The values of `finish_reason` with which a text is not the model's answer."""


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
        _check_address(base_url)
        self._openai = import_extra("openai", "server", "--base-url")
        self.model, self.base_url, self.concurrency, self.max_pixels = model, base_url, concurrency, max_pixels
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds a line break or another character that no key has")
        self._client = self._openai.OpenAI(
            base_url=base_url, api_key=self._key or "none", timeout=timeout, max_retries=MAX_RETRIES
        )
        self._refused: set[str] = set()
        self._warnings: set[str] = set()
        self.reply_folder: Path | None = None

    def generate(
        self, requests: Iterable[Request], max_new_tokens: int, keep_from: KeepFrom | None = None
    ) -> Iterator[Completion]:
        if keep_from:
            raise UserError("a server cannot cut its context, so it has no sliding window; set --window 0")
        outcomes: queue.SimpleQueue[tuple[int, Path | None, Any]] = queue.SimpleQueue()

        def work(index: int, request: Request) -> None:
            try:
                outcomes.put((index, *self._answer(request, max_new_tokens)))
            except Exception as error:
                outcomes.put((index, None, error))

        waiting, in_flight, unreachable = enumerate(requests), 0, 0
        for finished in itertools.count(1):
            for job in itertools.islice(waiting, self.concurrency - in_flight):
                # Daemon threads, so that Ctrl-C does not wait for the requests in flight.
                threading.Thread(target=work, args=job, daemon=True).start()
                in_flight += 1
            if not in_flight:
                return
            (index, file, outcome), in_flight = outcomes.get(), in_flight - 1
            unreachable = unreachable + 1 if type(outcome) is self._openai.APIConnectionError else 0
            if unreachable > self.concurrency or (unreachable == finished and not in_flight):
                raise UserError(f"cannot connect to {self.base_url}; is the server running?")
            if file:
                write_text(file, json.dumps(outcome))
            yield self._failure(index, outcome) if isinstance(outcome, Exception) else _completion(index, **outcome)

    def input_size(self, size: Size) -> None:
        """The API does not say how a server resizes an image."""

    def fingerprint(self) -> dict[str, Any]:
        """The address is left out, so that an evaluation can resume after its server has moved."""
        return {"served": self.model, "max_pixels": self.max_pixels}

    def unload(self) -> None:
        """The weights are the server's."""

    def _answer(self, request: Request, max_new_tokens: int) -> tuple[Path | None, dict[str, Any]]:
        """The file in which the reply is still to be saved, if any, and the arguments of `_completion`."""
        content: list[dict[str, Any]] = [{"type": "text", "text": request.prompt}]
        if request.image is not None:
            content.insert(0, {"type": "image_url", "image_url": {"url": _data_url(request.image, self.max_pixels)}})
        file = None
        if self.reply_folder:
            asked = json.dumps([self.model, max_new_tokens, content])
            file = self.reply_folder / f"{hashlib.sha256(asked.encode()).hexdigest()[:32]}.json"
            with suppress(FileNotFoundError, ValueError):
                return None, json.loads(file.read_bytes())
        return file, _read_response(self._ask(content, max_new_tokens))

    def _ask(self, content: list[dict[str, Any]], max_new_tokens: int) -> Any:
        while True:
            refused = set(self._refused)
            parameters = {"max_completion_tokens" if "max_tokens" in refused else "max_tokens": max_new_tokens}
            for name in _OPTIONAL_PARAMETERS.keys() - refused:
                parameters |= _OPTIONAL_PARAMETERS[name]
            try:
                messages = [{"role": "user", "content": content}]
                return self._client.chat.completions.create(model=self.model, messages=messages, **parameters)
            except (self._openai.BadRequestError, self._openai.UnprocessableEntityError) as error:
                explanation = _explanation(error.body)
                named = {name for name in _OPTIONAL_PARAMETERS.keys() - refused if name in explanation}
                if "max_completion_tokens" in explanation:
                    named |= {"max_tokens"} - refused
                if not named:
                    raise
                if "temperature" in named:
                    self._warn_once("the server refuses a temperature of 0, so its replies are sampled")
                self._refused |= named

    def _failure(self, index: int, error: Exception) -> Completion:
        """A failed completion, or a `UserError` if every other request would fail in the same way."""
        openai, message = self._openai, str(error)
        if isinstance(error, openai.APIStatusError):
            message = ": ".join(filter(None, [f"status {error.status_code}", _explanation(error.body)]))
        message = " ".join((message.replace(self._key, "[key]") if self._key else message).split())[:300]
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


@contextmanager
def saving_replies(backend: Backend, folder: Path) -> Iterator[None]:
    """Within the block, a server's replies are saved in `folder`, and a request that has one there is not sent.

    An image takes a request for each tile and label, so this keeps what an unfinished image has already cost.
    """
    if not isinstance(backend, ServerBackend):
        yield
        return
    backend.reply_folder = folder
    try:
        yield
    finally:
        backend.reply_folder = None


def _check_address(base_url: str) -> None:
    try:
        address = urlsplit(base_url)
        is_valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not base_url.isprintable() or " " in base_url:
        raise UserError("--base-url must be an address such as http://localhost:8000/v1")
    if address.username or address.password or address.query:
        raise UserError(f"--base-url cannot hold a login or a query; put the key in {KEY_VARIABLE}")


def _explanation(body: Any) -> str:
    """The words in an error's body: OpenAI's `message`, FastAPI's `detail` or plain text. No echoed input."""
    if isinstance(body, dict):
        body = [body.get(key) for key in ("loc", "msg", "message", "detail", "error")]
    if isinstance(body, list):
        return " ".join(filter(None, map(_explanation, body)))
    return body if isinstance(body, str) else ""


def _data_url(image: Image.Image, max_pixels: int | None) -> str:
    """The image as a PNG, so that the server sees the pixels that a local model would."""
    return "data:image/png;base64," + base64.b64encode(encode_png(within_pixels(image, max_pixels))).decode()


def _read_response(response: Any) -> dict[str, Any]:
    """Raises `ValueError` for a response without a reply. The client checks none of a response's fields."""
    choices = getattr(response, "choices", None)
    choice: Any = choices[0] if isinstance(choices, list) and choices else None
    text, reason = getattr(getattr(choice, "message", None), "content", None), getattr(choice, "finish_reason", None)
    text = text if isinstance(text, str) else ""
    if reason in UNANSWERED_REASONS or not (text.strip() or reason == "length"):
        raise ValueError(f"the response has no reply (finish_reason: {reason})")
    alternatives: list[Alternatives] = []
    # Log-probabilities that are missing, incomplete or of other text leave the confidence unknown.
    with suppress(AttributeError, TypeError):
        steps = choice.logprobs.content
        if "".join(step.token for step in steps).startswith(text):
            alternatives = list(map(_alternatives, steps))
    return {"text": text, "truncated": reason == "length", "alternatives": alternatives}


def _alternatives(step: Any) -> Alternatives:
    others = [other for other in getattr(step, "top_logprobs", None) or () if other.token != step.token]
    return [(str(one.token), math.exp(min(0, one.logprob))) for one in (step, *others)]


def _completion(index: int, text: str, truncated: bool, alternatives: list[Alternatives]) -> Completion:
    offsets = np.cumsum([len(text.lstrip()) - len(text), *(len(tokens[0][0]) for tokens in alternatives)])
    return Completion(index, text.strip(), truncated, (), offsets, alternatives)
