"""Labels and images that differ from a model's training data, whose answers would be silently wrong."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from PIL import Image

from pointing.console import warn
from pointing.errors import did_you_mean
from pointing.example import Size
from pointing.runs.checkpoint import CheckpointInfo, read_info

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

SHRINK_LIMIT = 2.0
"""An image is at another scale if the model sees it this many times smaller than it saw its training images."""
_MAX_WARNINGS = 5
_NEVER_PRETRAINED = "compact", "toy_vlm"


class DistributionShiftCheck:
    """Warns once about each unknown label, and about the first few unfamiliar images."""

    def __init__(self, pointer: "Pointer") -> None:
        self._pointer, self._warned_images = pointer, 0
        self._checked_labels: set[str] = set()

    def check(self, name: object, image: Image.Image, labels: Sequence[str]) -> None:
        new = [label for label in labels if label not in self._checked_labels]
        self._checked_labels.update(new)
        unknown = filter(None, (describe_unknown_label(self._pointer, label) for label in new))
        for description in itertools.islice(unknown, _MAX_WARNINGS):
            warn(description)
        if self._warned_images < _MAX_WARNINGS and (difference := describe_image_shift(self._pointer, image)):
            self._warned_images += 1
            warn(f"{name} is {difference}")


def known_labels(info: CheckpointInfo) -> list[str]:
    """The trained labels and, for a search, every conjunction of its features: held-out targets are what it tests."""
    scenes = info.training_data.source.get("scenes", {})
    features = itertools.product(scenes.get("colors", ()), scenes.get("shapes", ())) if "unseen" in scenes else ()
    return list(dict.fromkeys([*info.training_data.labels, *map(" ".join, features)]))


def is_from_scratch(info: CheckpointInfo) -> bool:
    """Whether no pretrained language model is among a checkpoint's ancestors, so that it knows no other words."""
    visited = set()
    while info.base_model and info.base_model not in visited and (parent := read_info(info.base_model)):
        visited.add(info.base_model)
        info = parent
    return info.base_model is None or info.model_type in _NEVER_PRETRAINED


def describe_unknown_label(pointer: "Pointer", label: str) -> str | None:
    """A sentence that lists the trained labels, or None if `label` is one of them or they are not known."""
    if pointer.info is None or pointer.trained_label(label):
        return None
    listed = ", ".join(pointer.labels[:10]) + (", ..." if len(pointer.labels) > 10 else "")
    parts = [pointer.trained_label(part) for part in label.replace(",", " ").replace(";", " ").split()]
    if len(parts) > 1 and all(parts):
        hint = "; for several labels, repeat the flag: " + " ".join(f"--label {part}" for part in parts)
    else:
        hint = did_you_mean(label, pointer.labels)
    return f"the model was not trained on the label {label!r}, only on {listed}{hint}"


def describe_image_shift(pointer: "Pointer", image: Image.Image) -> str | None:
    """A phrase that says how an image differs from the training images, or None if it does not."""
    info = pointer.info
    if info is None or not (sizes := info.training_data.sizes):
        return None
    if info.base_model is None and pointer.crops is None and pointer.tiling is None:
        differences = "; ".join(info.training_data.differences(image))
        return f"unlike the scenes that this model was trained on from scratch ({differences})" if differences else None
    if pointer.crops is None and _is_much_smaller(image.size, sizes):
        return f"{_compare_sizes(image.size, sizes)}; if it was shrunk, use the original"
    return describe_scale_shift(pointer, image.size)


def describe_scale_shift(pointer: "Pointer", size: Size) -> str | None:
    """A phrase that gives the choices of `--tile`, if the right one depends on how large the image's objects are.

    An image's size does not tell a wider view from a higher magnification, so only the user can choose.
    """
    info, crops, tiling = pointer.info, pointer.crops, pointer.tiling
    if info is None or not (sizes := info.training_data.sizes):
        return None
    token_width = pointer.chat.family.token_width
    trained = [(crops.crop_size, crops.crop_size)] if crops else sizes
    trained_token = max(map(token_width, trained)) / (crops.scale if crops else 1)
    token = token_width(tiling.picture_size(size)) / tiling.scale if tiling else token_width(size)
    if token >= SHRINK_LIMIT * trained_token:
        return (
            f"shrunk {token / trained_token:.1f} times more than the training images were: "
            f"--tile {'auto' if crops else max(map(max, sizes))} suits objects of as many pixels as in training, "
            "and --tile off suits objects that fill as much of the image"
        )
    # A smaller --tile makes up for a smaller image.
    if crops and _is_much_smaller(size, sizes, max(1, trained_token / token)):
        tile = round(crops.tile * max(size) / max(min(sizes, key=math.prod)))
        return (
            f"{_compare_sizes(size, sizes)}: --tile auto suits a part of such an image, "
            f"and --tile {tile} suits one that was shrunk"
        )
    return None


def _is_much_smaller(size: Size, trained: Sequence[Size], enlargement: float = 1) -> bool:
    return SHRINK_LIMIT * enlargement * max(size) <= max(min(trained, key=math.prod))


def _compare_sizes(size: Size, trained: Sequence[Size]) -> str:
    return "{}x{}, and the training images were at least {}x{}".format(*size, *min(trained, key=math.prod))
