"""An on-disk cache of a frozen vision tower's features for each training image."""

import math
import shutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from pointing import distributed
from pointing.atomic import atomic_output
from pointing.console import progress, warn
from pointing.models import Family


@dataclass(frozen=True)
class FeatureCache:
    folder: Path

    def read(self, images: Sequence[int], shifts: Sequence[tuple[int, int]] = ()) -> torch.Tensor:
        """The images' features, joined. `shifts` move a square grid of patches cyclically, across and down."""
        features = torch.cat([load_file(self._path(image))["features"] for image in images])
        for patches, (across, down) in zip(features, shifts if any(map(any, shifts)) else (), strict=False):
            grid = patches.unflatten(0, (math.isqrt(len(patches)), -1))
            grid.copy_(grid.roll((down, across), (0, 1)))
        return features

    def fill(self, model: Any, family: Family, images: Sequence[int], load: Callable[[int], Image.Image]) -> bool:
        """Compute missing and damaged features, shared between the ranks. Returns False if the disk lacks room."""
        missing = distributed.on_rank_zero(lambda: [image for image in images if not self._is_whole(image)])
        share = missing[distributed.rank() :: distributed.world_size()]
        if distributed.on_any_rank(not self.write(model, family, share, load, distributed.world_size()))[0]:
            warn("vision features would take over half of the free disk, so the tower runs at every step")
            return False
        return True

    @torch.no_grad()
    def write(
        self, model: Any, family: Family, images: Sequence[int], load: Callable[[int], Image.Image], writers: int = 1
    ) -> bool:
        """Compute these features in this process, unless `writers` like it would take over half of the free disk."""
        self.folder.mkdir(parents=True, exist_ok=True)
        model.eval()
        for done, image in enumerate(progress(images, "cache vision features", unit="images") if images else ()):
            features = family.tower_features(model, [load(image)])[0].cpu().contiguous()
            if features.nbytes * (len(images) - done) * writers > shutil.disk_usage(self.folder).free / 2:
                return False
            with atomic_output(self._path(image)) as draft:
                save_file({"features": features}, draft, {"crc32": _checksum(features)})
        return True

    def _is_whole(self, image: int) -> bool:
        try:
            with safe_open(self._path(image), "pt") as file:
                return (file.metadata() or {}).get("crc32") == _checksum(file.get_tensor("features"))
        except (FileNotFoundError, SafetensorError):
            return False

    def _path(self, image: int) -> Path:
        return self.folder / f"{image}.safetensors"


def _checksum(features: torch.Tensor) -> str:
    return str(zlib.crc32(features.view(torch.uint8).numpy().data))
