"""Warnings for images and labels that differ from a model's training data, whose answers would be silently wrong."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from PIL import Image

from pointing.console import warn
from pointing.errors import did_you_mean

if TYPE_CHECKING:
    from pointing.inference.pointer import Pointer

SHRINK_LIMIT = 2.0
"""An image gets a warning if the model sees it this many times smaller than it saw its training images."""
_MAX_WARNINGS = 5


class DistributionShiftCheck:
    """Warns once about each unknown label, and about the first few unfamiliar images."""

    def __init__(self, pointer: "Pointer") -> None:
        self._pointer, self._checked_labels, self._warned_images = pointer, set(pointer.labels), 0

    def check(self, name: object, image: Image.Image, labels: Sequence[str]) -> None:
        if self._pointer.info is None:
            return
        unknown = [label for label in labels if label not in self._checked_labels]
        self._checked_labels.update(unknown)
        for label in unknown[:_MAX_WARNINGS]:
            warn(describe_unknown_label(self._pointer, label))
        if self._warned_images < _MAX_WARNINGS and (difference := describe_image_shift(self._pointer, image)):
            self._warned_images += 1
            warn(f"{name} is {difference}")


def describe_unknown_label(pointer: "Pointer", label: str) -> str:
    known = {name.lower(): name for name in pointer.labels}
    listed = ", ".join(pointer.labels[:10]) + (", ..." if len(pointer.labels) > 10 else "")
    parts = label.lower().replace(",", " ").replace(";", " ").split()
    if len(parts) > 1 and all(part in known for part in parts):
        hint = "; for several labels, repeat the flag: " + " ".join(f"--label {known[part]}" for part in parts)
    else:
        hint = did_you_mean(label, pointer.labels) or (
            f" (did you mean {known[label.lower()]}?)" if label.lower() in known else ""
        )
    return f"the model was not trained on the label {label!r}, only on {listed}, so its answer means little{hint}"


def describe_image_shift(pointer: "Pointer", image: Image.Image) -> str | None:
    """A phrase that says how an image differs from the training images, or None if it does not."""
    info, crops = pointer.info, pointer.crops
    if info is None or not (sizes := info.training_data.sizes):
        return None
    if info.base_model is None and crops is None and pointer.tiling is None:
        differences = "; ".join(info.training_data.differences(image))
        return f"unlike the scenes that this model was trained on from scratch ({differences})" if differences else None
    token_width = pointer.chat.family.token_width
    trained = [(crops.crop_size, crops.crop_size)] if crops else sizes
    trained_token = max(token_width(size) for size in trained) / (crops.scale if crops else 1)
    tiling = pointer.tiling
    token = token_width(tiling.picture_size(image.size)) / tiling.scale if tiling else token_width(image.size)
    if token >= SHRINK_LIMIT * trained_token:
        advice = "--tile auto" if crops else f"--tile {max(map(max, sizes))}"
        return (
            f"shrunk {token / trained_token:.1f} times more than the training images were, so objects will be missed "
            f"unless they are that much larger; {advice} keeps the training scale"
        )
    smallest = min(sizes, key=math.prod)
    # A smaller --tile makes up for a smaller image.
    enlargement = max(1, trained_token / token) if crops else 1
    if SHRINK_LIMIT * enlargement * max(image.size) <= max(smallest):
        advice = f", or --tile {round(crops.tile * max(image.size) / max(smallest))}" if crops else ""
        return (
            "{}x{}, and the training images were at least {}x{}; ".format(*image.size, *smallest)
            + f"if it was shrunk, its objects are too small for the model: use the original{advice}"
        )
    return None
