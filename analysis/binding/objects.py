"""Which image tokens show which object."""

from collections.abc import Sequence

import numpy as np
import torch

from analysis.transcripts import Transcript
from pointing.errors import UserError
from pointing.example import Example


def token_shares(transcript: Transcript) -> torch.Tensor:
    """(objects, image tokens), each row summing to 1: a token counts by how much of it the object's box covers."""
    objects = transcript.example.objects or ()
    boxes = np.array([item.box or (item.x - 1, item.y - 1, item.x + 1, item.y + 1) for item in objects])[:, None]
    tokens = transcript.boxes
    sides = np.minimum(boxes[..., 2:], tokens[:, 2:]) - np.maximum(boxes[..., :2], tokens[:, :2])
    covered = sides.clip(min=0).prod(-1) / (tokens[:, 2:] - tokens[:, :2]).prod(-1)
    return torch.from_numpy(covered / covered.sum(1, keepdims=True).clip(min=1e-12)).float()


def described_scenes(examples: Sequence[Example]) -> list[Example]:
    """Those with an image whose objects each have a shape and a colour."""
    scenes = [row for row in examples if row.image and row.objects and all(it.shape and it.color for it in row.objects)]
    if len(scenes) < 2:
        raise UserError("this analysis needs scenes whose objects have a shape and a color; leave out --dataset")
    return scenes
