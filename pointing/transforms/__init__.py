"""Crops, mirrors, rotations and colour changes that move an example's points and boxes with its pixels."""

from pointing.transforms.augmentation import Augmentation, Transform, mirror_axes
from pointing.transforms.pyramid import CropSettings, Level
from pointing.transforms.unlabelled import cover_outside, hide_unlabelled
from pointing.transforms.warp import Warp, shrink, within_pixels

__all__ = [
    "Augmentation",
    "CropSettings",
    "Level",
    "Transform",
    "Warp",
    "cover_outside",
    "hide_unlabelled",
    "mirror_axes",
    "shrink",
    "within_pixels",
]
