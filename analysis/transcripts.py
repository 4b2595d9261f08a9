"""Questions and replies as tokens, and teacher-forced passes over them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import DynamicCache

from analysis.taps import Rows, Tap
from pointing.console import progress
from pointing.errors import UserError
from pointing.example import Example
from pointing.images import decode_image
from pointing.inference.backends.decoding import prompt_inputs
from pointing.inference.pointer import Pointer
from pointing.models.chat import pad_sequences
from pointing.traces.reply import Reply


@dataclass(frozen=True, eq=False)
class Transcript:
    """A question about an example and, once the model has answered, its reply."""

    pointer: Pointer
    example: Example
    prompt: str
    reply: Reply | None = None

    @classmethod
    def asking(cls, pointer: Pointer, example: Example) -> "Transcript":
        return cls(pointer, example, pointer.question(example.query, example.text))

    @property
    def image(self) -> Image.Image | None:
        return None if self.example.image is None else decode_image(self.example.image, f"row {self.example.id}")

    @cached_property
    def prompt_ids(self) -> np.ndarray:
        return self.pointer.chat.prompt_ids(self.prompt, None if self.example.image is None else self.example.size)

    @cached_property
    def ids(self) -> np.ndarray:
        return np.array([*self.prompt_ids, *(self.reply.tokens if self.reply else ())])

    @cached_property
    def image_tokens(self) -> torch.Tensor:
        """The positions of the image's tokens."""
        return torch.from_numpy(np.flatnonzero(self.prompt_ids == self.pointer.chat.family.image_token_id))

    @cached_property
    def boxes(self) -> np.ndarray:
        """(image tokens, 4): what each covers, in pixels."""
        return self.pointer.chat.family.token_boxes(self.example.size)

    @property
    def number(self) -> int | None:
        """The count that the model gave, if it gave one."""
        said = self.reply.answer if self.reply else None
        return None if isinstance(said, bool) else said

    def tokens_of(self, span: tuple[int, int]) -> list[int]:
        """The positions of the tokens that hold any of `reply.text[slice(*span)]`."""
        starts, ends = self._edges[:-1], self._edges[1:]
        return (len(self.prompt_ids) + np.flatnonzero((ends > span[0]) & (starts < span[1]))).tolist()

    @cached_property
    def _edges(self) -> np.ndarray:
        assert self.reply
        return self.pointer.chat.token_offsets(self.reply.tokens)


def answer(pointer: Pointer, examples: Sequence[Example], title: str | None = "answer") -> list[Transcript]:
    """The model's own reply to each example. To a tap, an example is numbered by its place in `examples`."""
    if not pointer.backend.fast_path:
        raise UserError("taps number examples only on the fast path")
    asked = [Transcript.asking(pointer, example) for example in examples]
    stream = pointer.stream((index, row.image, row.prompt, row.example.size) for index, row in enumerate(asked))
    replies = dict(progress(stream, title, total=len(asked), unit="scenes") if title else stream)
    return [Transcript(pointer, row.example, row.prompt, replies[index]) for index, row in enumerate(asked)]


def batches(transcripts: Sequence[Transcript], title: str, most: int) -> Iterator[Sequence[Transcript]]:
    """Batches of the model's own size, but of `most` at most: what is recorded of a batch is held at once."""
    size = min(transcripts[0].pointer.backend.batch_size, most)
    with progress(None, title, total=len(transcripts), unit="scenes") as bar:
        for start in range(0, len(transcripts), size):
            yield (batch := transcripts[start : start + size])
            bar.update(len(batch))


@torch.inference_mode()
def read(
    transcripts: Sequence[Transcript], cache: DynamicCache | None = None, share_images: bool = True
) -> torch.Tensor:
    """One pass over a batch. Returns (batch, tokens, width), from which the model's head makes logits.

    With `share_images`, questions about one image share its pass through the vision tower.
    """
    pointer = transcripts[0].pointer
    first = {row.example.image: row for row in transcripts} if share_images else {}
    shared = {file: row.image for file, row in first.items()}
    images = [shared.get(row.example.image) or row.image for row in transcripts]
    ids = [row.ids for row in transcripts]
    inputs: dict[str, Any] = prompt_inputs(pointer.network, pointer.chat, ids, images)
    inputs["attention_mask"] = pad_sequences([np.ones_like(row) for row in ids], 0).to(pointer.backend.device)
    return pointer.network.base_model(**inputs, cache=cache, use_cache=cache is not None).last_hidden_state


def shared_start(cache: DynamicCache, tokens: int, copies: int) -> DynamicCache:
    """A new cache for `copies` rows that all go on from the first `tokens` of one example's `cache`."""
    shared = DynamicCache()
    for number, layer in enumerate(cache.layers):
        shared.update(*(it[:, :, :tokens].expand(copies, -1, -1, -1) for it in (layer.keys, layer.values)), number)
    return shared


@torch.inference_mode()
def reread(
    transcript: Transcript, cache: DynamicCache, start: int, stop: int, copies: int, tokens: list[int]
) -> torch.Tensor:
    """(copies, tokens): the logits of `tokens` at position `stop`, computing again only the positions from `start`.

    `cache` is from a `read` of this transcript alone. `start` must come after the image.
    """
    pointer, family = transcript.pointer, transcript.pointer.chat.family
    positions = family.positions(transcript.ids, transcript.example.size)
    hidden = family.decoder(pointer.network)(
        input_ids=pad_sequences([transcript.ids[start:stop]] * copies, 0).to(pointer.backend.device),
        position_ids=pad_sequences([positions[..., start:stop]] * copies, 0).to(pointer.backend.device),
        cache=shared_start(cache, start, copies),
        use_cache=True,
    ).last_hidden_state
    # Half precision would round a large logit to an eighth, which is more than most heads move it.
    return (hidden[:, -1].float() @ pointer.network.get_output_embeddings().weight[tokens].float().T).cpu()


Head = tuple[int, int]
"""A layer, and a head in it."""


def answer_without(
    pointer: Pointer, examples: Sequence[Example], heads: Collection[Head], in_question: bool = False
) -> list[Reply]:
    """Replies when the outputs of `heads` are zero for every token of the reply, and perhaps of the question too."""
    lengths = [len(Transcript.asking(pointer, example).prompt_ids) for example in examples]
    starts = (torch.tensor(lengths) - 1) * (not in_question)

    def silence(outputs: torch.Tensor, rows: Rows) -> torch.Tensor:
        outputs[:, [head for layer, head in heads if layer == rows.layer]] = 0
        return outputs

    with Tap(pointer) as tap:
        tap.edit("heads", silence, {layer for layer, _ in heads}, lambda example, at: at >= starts[example])
        return [row.reply for row in answer(pointer, examples, None) if row.reply]


def token_shares(transcript: Transcript) -> torch.Tensor:
    """(objects, image tokens), each row summing to 1: a token counts by how much of it the object's box covers."""
    objects = transcript.example.objects or ()
    boxes = np.array([item.box or (item.x - 1, item.y - 1, item.x + 1, item.y + 1) for item in objects])[:, None]
    tokens = transcript.boxes
    sides = np.minimum(boxes[..., 2:], tokens[:, 2:]) - np.maximum(boxes[..., :2], tokens[:, :2])
    covered = sides.clip(min=0).prod(-1) / (tokens[:, 2:] - tokens[:, :2]).prod(-1)
    return torch.from_numpy(covered / covered.sum(1, keepdims=True).clip(min=1e-12)).float()
