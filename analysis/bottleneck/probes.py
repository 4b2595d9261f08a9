"""Linear probes that say whether one image token holds a stone (2.3)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from analysis.bottleneck.scenes import counted
from analysis.taps import Tap
from analysis.transcripts import Transcript, batches, read
from pointing.errors import UserError
from pointing.example import Example
from pointing.inference.pointer import Pointer

Features = dict[str, np.ndarray]
"""By site, (image tokens, width)."""
Reader = Callable[[Sequence[Example]], Iterator[tuple[Transcript, Features]]]

TOWER = "decoder 0"
"""The site of what the vision tower hands over."""

PIXEL_SIDE = 8

_MOST_PATCHES, _MOST_AT_ONCE = 5000, 8


def split_boards(examples: Sequence[Example], id_up_to: int) -> tuple[list[Example], list[Example]]:
    """Every other in-distribution image, to fit probes on, and all other images, to test them on."""
    boards = [row for row in counted(examples).get("vision", []) if row.objects is not None]
    # In order of count, so that both halves span the range.
    familiar = dict.fromkeys(row.image_id for row in sorted(boards, key=lambda row: row.count) if row.count <= id_up_to)
    fitted = set(list(familiar)[1::2])
    fit = [row for row in boards if row.image_id in fitted and row.count <= id_up_to]
    if not any(row.count for row in fit):
        raise UserError(f"probes need several images with 1 to {id_up_to} located objects: raise --limit")
    return fit, [row for row in boards if row.image_id not in fitted]


def stone_tokens(transcript: Transcript) -> np.ndarray:
    """(image tokens,): which hold an object's centre. Of several that do, the one that covers least counts."""
    boxes, stones = transcript.boxes, np.zeros(len(transcript.boxes), dtype=bool)
    for item in transcript.example.objects or ():
        inside = ((boxes[:, :2] <= (item.x, item.y)) & (boxes[:, 2:] >= (item.x, item.y))).all(1)
        stones[np.where(inside, (boxes[:, 2:] - boxes[:, :2]).prod(1), np.inf).argmin()] = True
    return stones


def token_features(pointer: Pointer, examples: Sequence[Example]) -> Iterator[tuple[Transcript, Features]]:
    """What each image token holds after each encoder layer, and as it enters each decoder layer or leaves the last."""
    for batch in batches([Transcript.asking(pointer, row) for row in examples], "read patches", _MOST_AT_ONCE):
        with Tap(pointer) as tap, recording_encoder(pointer) as encoder:
            states = tap.record("residual", positions=[row.image_tokens.tolist() for row in batch])
            read(batch, share_images=False)
        patches = [layer.split([len(row.image_tokens) for row in batch]) for layer in encoder]
        for index, row in enumerate(batch):
            features = {f"encoder {number}": layer[index].numpy() for number, layer in enumerate(patches, 1)}
            yield row, features | {f"decoder {number}": layer.numpy() for number, layer in enumerate(states[index])}


def pixel_features(transcript: Transcript) -> np.ndarray:
    """(image tokens, pixels): what each token covers, at a small size."""
    image, side = transcript.image, (PIXEL_SIDE, PIXEL_SIDE)
    assert image
    crops = [image.resize(side, Image.Resampling.BOX, tuple(box)) for box in transcript.boxes.tolist()]
    return np.array(crops, dtype=np.float32).reshape(len(crops), -1) / 255


def sample_patches(reader: Reader, boards: Sequence[Example], rng: np.random.Generator) -> tuple[Features, np.ndarray]:
    """A bounded number of the boards' tokens at each site, and whether each is a stone."""
    kept: list[Features] = []
    labels = []
    for row, features in reader(boards):
        chosen = rng.permutation(len(row.boxes))[: -(-_MOST_PATCHES // len(boards))]
        kept.append({site: values[chosen] for site, values in features.items()})
        labels.append(stone_tokens(row)[chosen])
    return {site: np.concatenate([own.pop(site) for own in kept]) for site in list(kept[0])}, np.concatenate(labels)


def fit_probe(features: np.ndarray, labels: np.ndarray, pca: int | None = None) -> Any:
    """A logistic regression on standardised features, or on their first `pca` principal components."""
    if labels.all() or not labels.any():
        raise UserError("a probe needs image tokens both with and without an object: raise --limit")
    reduce = [PCA(pca, random_state=0)] if pca and pca < min(features.shape) else []
    return make_pipeline(StandardScaler(), *reduce, LogisticRegression(max_iter=1000)).fit(features, labels)


@contextmanager
def recording_encoder(pointer: Pointer) -> Iterator[list[torch.Tensor]]:
    """After one pass through the tower, the list holds (image tokens of the batch, width) for each of its layers.

    It stays empty for a family whose patches cannot be matched with tokens.
    """
    family, states = pointer.chat.family, list[torch.Tensor]()

    def keep(layer: Any, args: Any, output: torch.Tensor) -> None:
        states.append(family.patches_to_tokens(output).float().cpu())

    with ExitStack() as stack:
        for layer in family.encoder_layers(pointer.network):
            stack.enter_context(layer.register_forward_hook(keep))
        yield states
