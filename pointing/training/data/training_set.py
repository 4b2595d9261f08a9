"""The one path from a source to tokens. The early check, the collators and the benchmarks all go through it."""

import pickle
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from pointing.config import Settings
from pointing.console import progress
from pointing.errors import UserError
from pointing.example import Size
from pointing.models.chat import Chat
from pointing.plugins import load_plugins, plugin_files
from pointing.traces import Canvas
from pointing.training.data.chat_source import ChatSource, SourceImage, StoredChat
from pointing.training.data.conversations import Conversation, ConversationSource, PromptStyle
from pointing.training.data.sources import NO_IMAGE
from pointing.training.data.targets import IGNORED, SoftTargets

BLANK_SIZE = 56, 56
"""The size of the white image that stands in where a batch must have one."""


@dataclass(frozen=True, slots=True)
class TokenizedExample:
    """A tokenized example. `ids[prompt_length:]` is supervised.

    `size` and `load_image` are those of a pointing example's image, and None without one.
    """

    id: str
    prompt: str
    answer: str
    ids: np.ndarray
    prompt_length: int
    targets: np.ndarray
    """(tokens, alternatives), aligned as transformers' `labels` are: row t is predicted from the tokens before t."""
    size: Size | None
    load_image: Callable[[], Image.Image] | None
    image_key: int
    """Examples with the same key have the same image before augmentation."""
    context_length: int = 0
    """How many of the tokens before `prompt_length` are a given point, which replaces the start of `answer`."""
    dropped: np.ndarray | None = None
    """The indices of image tokens that the model does not see."""
    attended: np.ndarray | None = None
    """For each token of a point, the index of the image token that holds the point. Elsewhere it is -1."""
    patch_shift: tuple[int, int] = (0, 0)
    chat_images: tuple[SourceImage, ...] | None = None
    """Set for a chat row, whose `prompt` has been through the template, and may hold supervised answers too."""

    @property
    def images(self) -> tuple[SourceImage, ...]:
        if self.size and self.load_image:
            return (SourceImage(self.image_key, self.size, self.load_image),)
        return self.chat_images or ()

    @property
    def read(self) -> np.ndarray:
        """The indices of the tokens that the model reads. The last one is only ever predicted."""
        indices = np.arange(len(self.ids) - 1)
        return indices if self.dropped is None else np.delete(indices, self.dropped)


@dataclass(frozen=True)
class TrainingSet:
    """One mode's examples. `get(index, epoch)` is a pure function given the seed, so any rank can compute any one."""

    conversations: ConversationSource
    style: PromptStyle
    chat: Chat
    max_length: int
    soft_targets: SoftTargets | None = None
    supervises_attention: bool = False
    chat_source: ChatSource | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker that is spawned must load a user's task or trace format before it can unpickle one.
        return _restore, (plugin_files(), pickle.dumps([getattr(self, item.name) for item in fields(self)]))

    def get(self, index: int, epoch: int = 0) -> TokenizedExample:
        if self.chat_source and index >= self.chat_source.first:
            return self.tokenize_chat(self.chat_source.get(index))
        return self.tokenize(self.conversations.get(index, epoch))

    def tokenize(self, conversation: Conversation) -> TokenizedExample:
        augmented = conversation.augmented
        load_image = augmented.load_image if augmented else None
        size = conversation.canvas.size if load_image else None
        prompt, answer = conversation.render(self.style)
        try:
            prompt_ids, answer_ids = self.chat.prompt_ids(prompt, size), self.chat.answer_ids(answer)
        except UserError as error:
            raise UserError(f"row {conversation.id}: {error}") from None
        start, end = self._given_tokens(answer_ids.tolist(), conversation.given_point)
        ids, prompt_length = np.concatenate([prompt_ids, answer_ids[start:]]), len(prompt_ids) + end - start
        if len(ids) > self.max_length:
            raise UserError(
                f"row {conversation.id} has {len(ids)} tokens in {self.style.format.mode} mode, over the limit of "
                f"{self.max_length}, and examples are never cut: raise --max_length, lower --max_pixels, or train on "
                "parts of each photo with --crops true"
            )
        targets = self._targets(ids, prompt_length)
        dropped = None
        if self.soft_targets and augmented and load_image:
            is_empty = self.soft_targets.label_image_tokens(targets, ids, augmented)
            self.soft_targets.label_points(targets, ids, augmented.example)
            if conversation.token_dropout is not None and is_empty is not None:
                dropped = np.flatnonzero(ids == self.chat.family.image_token_id)[is_empty & conversation.token_dropout]
                targets[dropped + 1] = IGNORED
        attended = None
        if self.supervises_attention and load_image:
            attended = np.full(len(ids), -1)
            attended[prompt_length:] = self._attended_tokens(prompt_ids, answer_ids, conversation.canvas)[end:]
        parts = ids, prompt_length, targets, size, load_image, conversation.image_key, end - start, dropped, attended
        return TokenizedExample(conversation.id, prompt, answer, *parts, conversation.patch_shift)

    def tokenize_chat(self, row: StoredChat) -> TokenizedExample:
        """Only the assistant's turns are supervised. No augmentation or aid applies to a chat row."""
        try:
            prompt, answer, prompt_ids, in_answer = self.chat.dialogue(row.messages, [it.size for it in row.images])
        except UserError as error:
            raise UserError(f"{row.name}: {error}") from None
        ids = np.concatenate([prompt_ids, self.chat.answer_ids(answer)])
        if len(ids) > self.max_length:
            raise UserError(
                f"{row.name} has {len(ids)} tokens, over the limit of {self.max_length}, and rows are never cut: "
                "raise --max_length, lower --max_pixels, or leave the row out"
            )
        targets, earlier = self._targets(ids, len(prompt_ids)), np.flatnonzero(in_answer)
        targets[earlier] = ids[earlier, None]
        # A batch of chat rows alone then takes the same path through the loss as any other.
        attended = np.full(len(ids), -1) if self.supervises_attention else None
        parts = ids, len(prompt_ids), targets, None, None, NO_IMAGE
        return TokenizedExample(row.name, prompt, answer, *parts, attended=attended, chat_images=row.images)

    def blank(self) -> TokenizedExample:
        """A white image with nothing to learn."""
        ids, load_image = self.chat.prompt_ids("", BLANK_SIZE), partial(Image.new, "RGB", BLANK_SIZE, "white")
        targets = self._targets(ids, len(ids))
        return TokenizedExample("blank", "", "", ids, len(ids), targets, BLANK_SIZE, load_image, NO_IMAGE)

    def _given_tokens(self, answer_ids: list[int], point: int | None) -> tuple[int, int]:
        """The range of an answer's tokens that state the given point, which is context and is not supervised."""
        if point is None or not self.style.format.has_points:
            return 0, 0
        start, end = self.style.format.point_spans("".join(map(self.chat.piece, answer_ids)))[point]
        return self.chat.token_at(answer_ids, start), self.chat.token_at(answer_ids, end - 1) + 1

    def _attended_tokens(self, prompt_ids: np.ndarray, answer_ids: np.ndarray, canvas: Canvas) -> np.ndarray:
        """For each answer token that begins inside a point, the prompt's image token with the nearest centre."""
        answer, family = answer_ids[:-1].tolist(), self.chat.family
        trace, starts = self.style.format.parse(self.chat.decode(answer), canvas), self.chat.token_offsets(answer)
        centres = family.token_boxes(canvas.size).reshape(-1, 2, 2).mean(1)
        image_tokens, attended = np.flatnonzero(prompt_ids == family.image_token_id), np.full(len(answer_ids), -1)
        for point in trace.points if trace else ():
            if point.span:
                nearest = np.square(centres - (point.x, point.y)).sum(1).argmin()
                attended[(point.span[0] < starts) & (starts < point.span[1])] = image_tokens[nearest]
        return attended

    def _targets(self, ids: np.ndarray, prompt_length: int) -> np.ndarray:
        targets = np.full((len(ids), self.soft_targets.alternatives if self.soft_targets else 1), IGNORED)
        targets[prompt_length:] = ids[prompt_length:, None]
        return targets


def _restore(plugins: list[str], parts: bytes) -> TrainingSet:
    load_plugins(plugins)
    return TrainingSet(*pickle.loads(parts))


class Lengths(Settings):
    """How many of one mode's examples have each number of tokens."""

    totals: dict[int, int]
    answers: dict[int, int]
    longest: tuple[int, int]
    """The index and the epoch of the longest example."""


def check_examples(sets: Mapping[str, TrainingSet], indices: np.ndarray, epochs: np.ndarray) -> dict[str, Lengths]:
    """Tokenize these draws in every mode, without decoding their images. A faulty one raises `UserError`."""
    conversations = next(iter(sets.values())).conversations
    lengths = np.zeros((len(sets), len(indices), 2), dtype=np.int32)
    for number in progress(range(len(indices)), "check examples", unit="examples"):
        conversation = conversations.get(indices[number].item(), epochs[number].item())
        for mode_lengths, examples in zip(lengths, sets.values(), strict=True):
            example = examples.tokenize(conversation)
            mode_lengths[number] = len(example.ids), len(example.ids) - example.prompt_length
    return {mode: _lengths(of_mode, indices, epochs) for mode, of_mode in zip(sets, lengths, strict=True)}


def check_chat_rows(examples: TrainingSet) -> Lengths | None:
    """As `check_examples`, for the chat rows, which are the same in every mode and epoch."""
    if (source := examples.chat_source) is None:
        return None
    for row in source.held_out():
        examples.tokenize_chat(row)
    indices, rows = (
        np.array(source.indices),
        map(examples.get, progress(source.indices, "check chat data", unit="rows")),
    )
    lengths = ((len(row.ids), np.count_nonzero(row.targets[:, 0] != IGNORED)) for row in rows)
    return _lengths(np.fromiter(lengths, np.dtype((np.int32, 2))), indices, np.zeros_like(indices))


def _lengths(lengths: np.ndarray, indices: np.ndarray, epochs: np.ndarray) -> Lengths:
    """`lengths` is (draws, 2): the number of all tokens, and of supervised ones."""
    totals, answers = lengths.T
    longest = indices[totals.argmax()].item(), epochs[totals.argmax()].item()
    return Lengths(totals=Counter(totals.tolist()), answers=Counter(answers.tolist()), longest=longest)
