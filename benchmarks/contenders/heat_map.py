"""A heat-map detector with the compact model's tower, scales, crops, optimiser, tiles and voting."""

import itertools
import time
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import nn

from pointing.inference.merging import merge_points, merging_radii
from pointing.inference.tiles import Tile, Tiling
from pointing.models.compact import conv_block
from pointing.models.loading import load_weights
from pointing.traces import Point
from pointing.training.arguments import build_trl_config
from pointing.training.data.schedule import epoch_numbers
from pointing.training.data.sources import SourceExample
from pointing.training.muon import Muon, hidden_matrices
from pointing.training.prepared_data import PreparedData

STRIDE = 2
"""Input pixels for each cell of the heat map: one coordinate bin of the compact model."""
_SIGMA_PER_SIDE, _LEAST_SIGMA = 0.2, 3.0
_LEAST_PEAK = 0.05
_TILE_BATCH = 128


class HeatMapDetector(nn.Module):
    """The compact model's tower and projector convolutions, then one more convolution and a map for each label."""

    def __init__(self, prepared: PreparedData) -> None:
        super().__init__()
        assert prepared.crops
        self.prepared, self.crops, self.family = prepared, prepared.crops, prepared.chat.family
        self.labels = prepared.summary.training_data.labels
        model = load_weights(prepared.initial_model(), "float32")
        self.family.speed_up(model)
        self.tower = model.model.vision_tower.requires_grad_(not self.family.freezes_vision)
        width, cells = model.config.text_config.hidden_size, model.config.vision_config.patch_size // STRIDE
        projector = model.model.multi_modal_projector
        self.convolutions, self.skip, self.tower_width = projector.convolutions, projector.skip, projector.tower_width
        self.neck = conv_block(width, width)
        self.head = nn.Conv2d(width, len(self.labels) * cells**2, 1)
        self.to_map = nn.PixelShuffle(cells)
        nn.init.constant_(self.head.bias, -3)  # type: ignore[arg-type]

    def forward(self, images: Sequence[Image.Image]) -> torch.Tensor:
        """(images, labels, rows, columns) logits."""
        features = self.tower(**self.family.fast_image_inputs(images)).last_hidden_state
        cells = self.convolutions(features[:, : self.tower_width])
        if self.skip is not None:
            cells = cells + self.skip(features[:, self.tower_width :])
        return self.to_map(self.head(self.neck(cells)))

    def fit(self, seconds: float) -> int:
        """Train for this long, with the run's schedule stretched over the time. Returns the number of steps."""
        config, matrices = self.prepared.config, hidden_matrices(self) - {self.head.weight}
        args = build_trl_config(config)
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        groups = [
            {"params": [weight for weight in trained if weight in matrices], "muon": config.optimization.muon},
            {"params": [weight for weight in trained if weight not in matrices], "weight_decay": 0},
        ]
        optimizer = Muon(groups, betas=(args.adam_beta1, args.adam_beta2), weight_decay=args.weight_decay)
        order, start = self.prepared.order, time.perf_counter()
        epochs = epoch_numbers(order)
        for step in itertools.count():
            if (left := 1 - (time.perf_counter() - start) / seconds) <= 0:
                break
            factor = min((step + 1) / config.trl.warmup_steps, 1, left / args.lr_scheduler_kwargs["num_decay_steps"])
            for group in optimizer.param_groups:
                group["lr"] = factor * config.trl.learning_rate
            # It takes more steps than the run did, so later passes over the run's order get fresh draws.
            laps, row = divmod(step, len(order))
            draws = zip(order[row].tolist(), (epochs[row] + laps * (epochs.max() + 1)).tolist(), strict=True)
            batch = [augmented for draw in draws if (augmented := self.prepared.conversations.get(*draw).augmented)]
            logits = self([augmented.load_image() for augmented in batch if augmented.load_image])
            targets = torch.from_numpy(np.stack([self._target(augmented) for augmented in batch]))
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
            nn.utils.clip_grad_norm_(trained, args.max_grad_norm)
            optimizer.step()
        return step

    @torch.inference_mode()
    def predict(self, image: Image.Image, tiling: Tiling) -> dict[str, tuple[Point, ...]]:
        """Each label's merged peaks, with no threshold."""
        tiles = tiling.tiles(image.size)
        pictures = tiling.cut(image, tiles)
        batches = iter(lambda: list(itertools.islice(pictures, _TILE_BATCH)), [])
        heat = torch.cat([self(batch).sigmoid() for batch in batches])
        heat = heat * (heat == nn.functional.max_pool2d(heat, 5, 1, 2)) * (heat > _LEAST_PEAK)

        def peaks(tile: Tile, heat_map: np.ndarray) -> list[Point]:
            rows, columns = heat_map.nonzero()
            positions = tiling.to_photo(tile, STRIDE * (np.column_stack([columns, rows]) + 0.5))
            return [
                Point(x, y, confidence=peak) for (x, y), peak in zip(positions, heat_map[rows, columns], strict=True)
            ]

        def merged(label: str, maps: np.ndarray) -> tuple[Point, ...]:
            levels = self.crops.levels_of(label)
            found = [(tile, peaks(tile, it)) for tile, it in zip(tiles, maps, strict=True) if tile.level in levels]
            return merge_points(found, image.size, merging_radii(self.crops, label, (tile for tile, _ in found)), 0)

        return {label: merged(label, heat[:, number].numpy()) for number, label in enumerate(self.labels)}

    def _target(self, augmented: SourceExample) -> np.ndarray:
        """(labels, rows, columns): a Gaussian on each object of every label."""
        centres = STRIDE * (np.arange(self.crops.crop_size // STRIDE) + 0.5)
        target = np.zeros((len(self.labels), len(centres), len(centres)), dtype=np.float32)
        asked = [(item, augmented.example.query) for item in augmented.example.objects or ()]
        for item, label in [*asked, *((item, item.label) for item in augmented.other_objects)]:
            level = self.crops.levels[self.crops.levels_of(label)[0]]
            sigma = max(_SIGMA_PER_SIDE * level.scale * level.object_sizes[label], _LEAST_SIGMA)
            blob = np.exp(-((centres - item.x) ** 2 + (centres[:, None] - item.y) ** 2) / (2 * sigma**2))
            np.maximum(target[self.labels.index(label)], blob, out=target[self.labels.index(label)])
        return target
