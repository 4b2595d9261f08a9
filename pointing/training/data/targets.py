"""Soft targets that teach positions: smoothed coordinates, and labels on image tokens."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from pointing.errors import UserError
from pointing.example import Example, SceneObject, Size
from pointing.models.chat import Chat
from pointing.questions.basic import DISTRACTOR
from pointing.traces import TraceFormat
from pointing.training.data.sources import SourceExample
from pointing.transforms.pyramid import box_side

IGNORED = -100
"""The label that transformers and TRL leave out of the loss."""

_REACH = 2
_EMPTY_CELL = "[0]"
_BODY_RADIUS = 0.36
"""An object is taken to cover what is within this share of its box's side of its centre."""


class SoftTargets:
    """Turns target tokens into distributions over tokens.

    Args:
        chat: Its family must have a token for each coordinate.
        smoothing: The standard deviation, in bins, of the Gaussian that a coordinate's target is spread over.
        image_weight: The loss weight of each image token, which learns the x, the y and the label of the object in
            its cell. An answer token has the weight 1, and 0 leaves image tokens unlabelled.
        trace: The pointing model's format. If it describes objects, their shape and colour replace the label.
        sample: One of the examples. If it lists distractors, a query picks an object out by its colour and shape.
        labels_bodies: Whether every token that an object covers names it, and not only the one under its centre.
    """

    def __init__(
        self,
        chat: Chat,
        smoothing: float,
        image_weight: float,
        trace: TraceFormat,
        sample: Example,
        labels_bodies: bool = False,
    ) -> None:
        if chat.family.coordinate_tokens is None:
            raise UserError(
                f"coordinate_smoothing and image_token_labels need a token for each coordinate, which this "
                f"{chat.family.name} model lacks; add them with --coordinate_tokens N"
            )
        self._chat, self._coordinates = chat, chat.family.coordinate_tokens
        self._image_weight, self._trace, self._labels_bodies = image_weight, trace, labels_bodies
        self._arguments = chat, smoothing, image_weight, trace, sample, labels_bodies
        self._is_informed = chat.family.has_informed_image_tokens
        self._query_words = 2 if sample.question_type.lists_distractors and sample.query and self._is_informed else 0
        self._token_bins = lru_cache(maxsize=256)(self._bins_of_tokens)
        self.alternatives = 2 + (len(trace.attribute_pieces(None, None)) or 1) + self._query_words
        """Each position has this many equally weighted targets. In an answer they are all the same token."""
        self._encoded: dict[str, list[int]] = {}
        self._empty = chat.encode(_EMPTY_CELL)[0]
        offsets = np.arange(-_REACH, _REACH + 1)
        self._ids = torch.arange(len(chat.family.tokenizer))[:, None].repeat(1, len(offsets))
        self._weights = torch.full(self._ids.shape, 1 / len(offsets))
        bins = self._coordinates.bins
        neighbours = np.arange(bins)[:, None] + offsets
        weights = np.exp(-0.5 * (offsets / max(smoothing, 1e-6)) ** 2) * (neighbours >= 0) * (neighbours < bins)
        for ids in self._coordinates.ids:
            self._ids[ids] = torch.from_numpy(ids[neighbours.clip(0, bins - 1)])
            self._weights[ids] = torch.from_numpy(weights / weights.sum(1, keepdims=True)).float()

    def __reduce__(self) -> tuple[Any, ...]:
        return SoftTargets, self._arguments

    def label_image_tokens(self, targets: np.ndarray, ids: np.ndarray, augmented: SourceExample) -> np.ndarray | None:
        """Write each image token's labels into `targets`.

        If image tokens follow the prompt and hold their position, only an object that is asked about has an x and a y.
        Among distractors, an object is then also labelled with the words that it shares with the query, and an empty
        cell with the whole query. Without that, a new model never starts to compare the two.

        A pretrained model's image tokens come before the prompt, and hardly know where they are. Every object has its
        x and y, and an empty cell has those of a random place in it.

        Returns:
            For each image token, whether its cell holds no object. None if the tokens were left unlabelled.
        """
        if not self._image_weight or augmented.example.objects is None:
            return None
        example, (x_ids, y_ids) = augmented.example, self._coordinates.ids
        left, top, right, bottom = self._token_bins(example.size)
        query = list(self._query_tokens(example))
        cells = np.tile([self._empty] * (self.alternatives - len(query)) + query, (len(left), 1))
        if not self._is_informed:
            starts, ends = np.array([[left, top], [right, bottom]])
            inside = starts + np.random.default_rng(ids).random(starts.shape) * (ends - starts)
            x_bins, y_bins = inside.astype(int).clip(0, self._coordinates.bins - 1)
            cells[:, 0], cells[:, 1] = x_ids[x_bins], y_ids[y_bins]
        is_empty = np.ones(len(cells), bool)
        has_distractors = example.question_type.lists_distractors
        asked = [(item, True) for item in example.objects or ()]
        objects = [*((item, False) for item in augmented.other_objects), *asked]
        if self._labels_bodies:
            centres = self._chat.family.token_boxes(example.size).reshape(-1, 2, 2).mean(1)
            for item, is_asked in objects:
                covers = np.linalg.norm(centres - (item.x, item.y), axis=1) < _BODY_RADIUS * (box_side(item) or 0)
                cells[covers, 2] = self._name_token((example.query if is_asked else item.label) or " ")
                is_empty &= ~covers
        for item, is_asked in objects:
            x, y = self._coordinates.bins_of(item.x, item.y, example.size)
            holds = (left <= x) & (x < right) & (top <= y) & (y < bottom)
            label = (example.query if is_asked and not has_distractors else _description(item)) or " "
            names = self._trace.attribute_pieces(item.shape, item.color) or [label]
            position = (x_ids[x], y_ids[y]) if is_asked or not self._is_informed else (self._empty, self._empty)
            shared = (word if word in self._encode(label) else self._empty for word in query)
            cells[holds] = *position, *(self._name_token(name) for name in names), *shared
            is_empty &= ~holds
        targets[np.flatnonzero(ids == self._chat.family.image_token_id) + 1] = cells
        return is_empty

    def label_points(self, targets: np.ndarray, ids: np.ndarray, example: Example) -> None:
        """In a search, label the last token of each point with the words that its object shares with the query.

        The point's x is labelled with the whole query, which teaches the model to fetch it. The labels take a minority
        of the targets, and only where the next token is easy to predict, so greedy decoding still writes the trace.
        """
        if not (self._image_weight and self._query_words and example.is_search):
            return
        query = self._query_tokens(example)
        # Row t holds the targets of the token at t - 1.
        x_rows, y_rows = (
            np.flatnonzero(np.isin(ids, axis) & (targets[:, 0] != IGNORED)) + 1 for axis in self._coordinates.ids
        )
        if not len(x_rows) == len(y_rows) == len(example.route):
            return
        targets[x_rows[y_rows > x_rows + 1], -len(query) :] = query
        for item, row in zip(example.route, y_rows + len(self._trace.attribute_pieces(None, None)), strict=True):
            targets[row, -len(query) :] = np.where(np.isin(query, self._encode(item.label)), query, ids[row])

    def inputs(self, targets: torch.Tensor, read: torch.Tensor) -> dict[str, torch.Tensor]:
        """For each position, the tokens that the loss scores and their weights.

        `read` (batch, positions) is the input at each position, and `targets` (batch, positions, alternatives) is
        what should follow it.
        """
        tokens = targets.clamp(min=0)
        shares = torch.where(read == self._chat.family.image_token_id, self._image_weight or 1.0, 1.0)
        shares = shares * (targets[..., 0] != IGNORED) / self.alternatives
        weights = self._weights[tokens].flatten(2) * shares[..., None]
        return {"target_ids": self._ids[tokens].flatten(2), "target_weights": weights}

    def _bins_of_tokens(self, size: Size) -> np.ndarray:
        """(4, image tokens): each one's box in bins. It holds the bins whose centres it covers."""
        boxes = self._chat.family.token_boxes(size) / np.tile(size, 2)
        return np.ceil(boxes.T * self._coordinates.bins - 0.5).astype(int)

    def _name_token(self, name: str) -> int:
        """A name's first token or, for a piece of the trace such as `, "shape": "star"`, that of its value."""
        tokens = self._encode(name)
        return tokens[0] if len(tokens) == 1 or '"' not in name else self._encode(name.rsplit('"', 2)[-2])[0]

    def _query_tokens(self, example: Example) -> np.ndarray:
        """The colour and the shape that pick an object out. A count has none."""
        return np.resize(self._encode(example.query or " "), self._query_words)

    def _encode(self, text: str) -> list[int]:
        if text not in self._encoded:
            self._encoded[text] = self._chat.encode(text).tolist()
        return self._encoded[text]


def _description(item: SceneObject) -> str:
    """The object's label. A distractor is named as the others are, so that no label gives away which are used."""
    return f"{item.color} {item.shape}" if item.label == DISTRACTOR and item.color and item.shape else item.label
