"""Choosing how a run's batches are made: padded by TRL, packed, or packed with cached features of a frozen tower."""

from typing import Any

import torch
from PIL import Image

from pointing.training import zero
from pointing.training.data.collators import Collator, PackedCollator, StockCollator
from pointing.training.data.sources import NO_IMAGE
from pointing.training.prepared_data import PreparedData
from pointing.training.weights import frozen_parts


def build_collator(data: PreparedData, mode: str, model: Any, args: Any) -> Collator:
    """The fastest collator that the run allows. It fills the feature cache if an image is drawn more than once."""
    config, family, examples = data.config, data.chat.family, data.training_set(mode)
    always_an_image = family.sees_images and (args.deepspeed_plugin is not None or args.world_size > 1)
    if not data.packs:
        return StockCollator(examples, always_an_image)
    # Under ZeRO-3 no rank holds the tower, so it cannot run apart from the training step.
    tower_is_fixed = "vision" in frozen_parts(config, family) and family.caches_tower and zero.stage(args) < 3
    # An adapter that is continued may change the tower's features, and is not loaded yet.
    if not tower_is_fixed or data.augmentation.is_active or data.continued_adapter(mode):
        return PackedCollator(examples, always_an_image)
    image_keys = data.source.image_keys()
    # Higher indices are not examples of the source, and have no image in it.
    indices = data.order[data.order < len(image_keys)]
    indices = indices[image_keys[indices] != NO_IMAGE]
    index_of = dict(zip(image_keys[indices].tolist(), indices.tolist(), strict=True))
    draws, chats = len(indices), data.chat_source
    if chats:
        for index in data.order[data.order >= chats.first].tolist():
            images = chats.get(index).images
            draws += len(images)
            index_of |= {image.key: index for image in images}
    if draws * len(config.modes) <= len(index_of):
        return PackedCollator(examples, always_an_image)

    def load_image(key: int) -> Image.Image:
        if chats and key < NO_IMAGE:
            return next(image for image in chats.get(index_of[key]).images if image.key == key).load()
        example = examples.blank() if key == NO_IMAGE else data.source[index_of[key]]
        assert example.load_image
        return example.load_image()

    # The blank is cached too: under ZeRO, gradients must arrive in the same order on every rank.
    cache, keys = data.features, sorted(index_of) + ([NO_IMAGE] if always_an_image else [])
    with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16):
        filled = cache.fill(model.to(args.device), family, keys, load_image)
    return PackedCollator(examples, always_an_image, cache if filled else None)
