"""An on-disk cache of a frozen vision tower's features for each training image."""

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

    def read(self, images: Sequence[int]) -> torch.Tensor:
        return torch.cat([load_file(self._path(image))["features"] for image in images])

    @torch.no_grad()
    def fill(self, model: Any, family: Family, images: Sequence[int], load: Callable[[int], Image.Image]) -> bool:
        """Compute missing and damaged features, shared between the ranks. Returns False if the disk lacks room."""
        self.folder.mkdir(parents=True, exist_ok=True)
        missing = distributed.on_rank_zero(lambda: [image for image in images if not self._is_whole(image)])
        share, full = missing[distributed.rank() :: distributed.world_size()], False
        model.eval()
        for done, image in enumerate(progress(share, "cache vision features", unit="images") if share else ()):
            features = family.tower_features(model, [load(image)])[0].cpu().contiguous()
            still_needed = features.nbytes * (len(share) - done) * distributed.world_size()
            if full := still_needed > shutil.disk_usage(self.folder).free / 2:
                break
            with atomic_output(self._path(image)) as draft:
                save_file({"features": features}, draft, {"crc32": _checksum(features)})
        if distributed.on_any_rank(full)[0]:
            warn("vision features would take over half of the free disk, so the tower runs at every step")
            return False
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
