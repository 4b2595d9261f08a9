"""Stored rows as a batch. Both collators give the same loss; the packed one gives it sooner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling

from pointing.models.attention import Blocks
from pointing.models.batching import pad_rows
from pointing.models.chat import Chat
from pointing.training.feature_cache import FeatureCache
from pointing.training.signals import leave_sigterm_to_parent
from pointing.training.store import BLANK, BLANK_SIZE, Row, Store

BLOCK_PADDING = 24
"""The padding tokens that a block may hold. About as costly, on the smallest model, as one more attention call."""


@dataclass
class Collator:
    """With `always_an_image`, a batch of text gets a blank, unsupervised image: under ZeRO, every rank must run
    the vision tower at every step."""

    chat: Chat
    store: Store
    always_an_image: bool = False

    def __call__(self, features: Sequence[dict[str, int]]) -> dict[str, Any]:
        leave_sigterm_to_parent()
        rows = self.store.rows([feature["row"] for feature in features])
        if self.always_an_image and all(row.image is None for row in rows):
            ids = self.chat.prompt_ids("", BLANK_SIZE)
            rows.append(Row("blank", "", "", ids, len(ids), BLANK, BLANK_SIZE))
        return self.collate(rows)

    def collate(self, rows: list[Row]) -> dict[str, Any]:
        raise NotImplementedError


class StockCollator(Collator):
    """TRL's own collator: the whole processor at every step, and padding to the longest row."""

    def collate(self, rows: list[Row]) -> dict[str, Any]:
        examples = [
            {
                "prompt": self.chat.prompt_text(row.prompt, row.image is not None),
                "completion": "" if row.image == BLANK else self.chat.answer_text(row.answer),
                "images": [] if row.image is None else [self.store.image(row.image)],
            }
            for row in rows
        ]
        collator = DataCollatorForVisionLanguageModeling(self.chat.family.verbatim_processor, completion_only_loss=True)
        return dict(collator(examples))


@dataclass
class PackedCollator(Collator):
    """All examples in one row, each with its own positions, and labels only where there is an answer.

    A family that cannot pack gets a padded batch. `supervised` indexes the flattened tokens that predict
    `shift_labels`; see `pointing.training.hooks`.
    """

    features: FeatureCache | None = None

    def collate(self, rows: list[Row]) -> dict[str, Any]:
        family = self.chat.family
        rows = sorted(rows, key=lambda row: -len(row.ids))
        # An example's last token is only ever predicted, never read.
        ids = [row.ids[:-1] for row in rows]
        positions = [family.positions(row.ids, row.size)[..., :-1] for row in rows]
        blocks = plan_blocks([len(row) for row in ids]) if family.packs else [(len(ids), len(ids[0]))]
        inputs: dict[str, Any] = {
            "input_ids": _lay_out(ids, blocks, self.chat.terminator, family.packs),
            "position_ids": _lay_out(positions, blocks, 0, family.packs),
        }
        # Padding follows an example's own tokens, so causal attention hides it with no mask.
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        inputs |= family.token_inputs(inputs["input_ids"])
        if family.packs:
            inputs["text_blocks"] = blocks

        starts = np.cumsum([0, *(length for count, length in blocks for _ in range(count))])
        spans = [
            start + np.arange(row.prompt_length, len(row.ids)) - 1 for start, row in zip(starts, rows, strict=False)
        ]
        inputs["supervised"] = torch.from_numpy(np.concatenate(spans))
        answers = np.concatenate([row.ids[row.prompt_length :] for row in rows])
        inputs["labels"] = inputs["shift_labels"] = torch.from_numpy(answers).long()[None]

        images = [row.image for row in rows if row.image is not None]
        if images and self.features:
            inputs["tower_features"] = self.features.read(images)
        elif images:
            inputs |= family.fast_image_inputs([self.store.image(number) for number in images])
        return inputs


def plan_blocks(lengths: Sequence[int]) -> Blocks:
    """Group `lengths`, longest first, into blocks that each need at most `BLOCK_PADDING` tokens of padding."""
    blocks: Blocks = []
    padding = 0
    for length in lengths:
        if blocks and padding + blocks[-1][1] - length <= BLOCK_PADDING:
            padding += blocks[-1][1] - length
            blocks[-1] = blocks[-1][0] + 1, blocks[-1][1]
        else:
            blocks.append((1, length))
            padding = 0
    return blocks


def _lay_out(rows: list[np.ndarray], blocks: Blocks, padding: int, packed: bool) -> torch.Tensor:
    if not packed:
        return pad_rows(rows, padding)
    remaining = iter(rows)
    padded = [pad_rows([next(remaining) for _ in range(count)], padding, length) for count, length in blocks]
    return torch.cat([block.flatten(-2) for block in padded], dim=-1).unsqueeze(-2)
