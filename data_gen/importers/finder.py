"""Matching annotations to image files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from data_gen.importers.annotations import Missing
from data_gen.importers.files import IMAGE_SUFFIXES, files_under
from data_gen.importers.source import Source
from data_gen.importers.splits import folder_split
from pointing.errors import UserError

_IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?|photos?)([_ -].*)?", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(.*[_ -])?(masks?|segmentation(class|object)?)", re.IGNORECASE)


class ImageFinder:
    """Looks only inside one folder: `--images`, or else `folder`, or else the source's root."""

    def __init__(self, source: Source, folder: Path | None = None) -> None:
        self._root = source.root
        self._given = (source.images or folder or source.root).resolve()
        self._folder = self._given if self._given.is_dir() else self._given.parent

    def find(self, annotation: Path, *names: str, split: str | None = None) -> Path | Missing:
        """The image for the first of `names` that has one.

        A name may be a path on another machine, and may lack its suffix. Among images of that name, the one wins
        whose folders are most like the path's, then the one in the split's folder, then the nearest.
        """
        annotation = annotation.parent.resolve() / annotation.name
        paths = [path for path in map(PureWindowsPath, names) if path.name]
        for path in paths:
            if found := self._beside(annotation, path) or self._best(annotation, path, split):
                return found
        return Missing(paths[-1].name if paths else "with no name", self._given)

    def _beside(self, annotation: Path, path: PureWindowsPath) -> Path | None:
        """The usual case, which needs no search."""
        file = Path(os.path.normpath(annotation.parent / path.as_posix()))
        fits = file.is_relative_to(self._given) and file.suffix.lower() in IMAGE_SUFFIXES
        return file if fits and len(file.name.encode(errors="replace")) < 256 and file.is_file() else None

    def _best(self, annotation: Path, path: PureWindowsPath, split: str | None) -> Path | None:
        own = folder_split(annotation, self._root)
        # Split folders often number their images alike, so a namesake in another split is another image.
        found = [
            file
            for file in self._by_name.get(_folded(path.name), [])
            if own is None or folder_split(file, self._folder) in (None, own)
        ]
        if len(found) < 2:
            return found[0] if found else None

        def rank(file: Path) -> tuple[int, ...]:
            return (
                shared_start([*map(_folded, file.parts[-2::-1])], [*map(_folded, path.parts[-2::-1])]),
                split is not None and folder_split(file, self._folder) == split,
                shared_start(file.parts[:-1], annotation.parts[:-1]),
                file.parent == annotation.parent,
                bool(_IMAGE_FOLDER.fullmatch(file.parent.name)),
                path.name in (file.name, file.stem),
            )

        first, second = sorted(found, key=rank, reverse=True)[:2]
        if rank(first) == rank(second):
            raise UserError(f"{annotation}: {path.name} could be {first} or {second}; keep one, or give --images")
        return first

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in files_under(self._given) if self._given.is_dir() else [self._given]:
            if file.suffix.lower() in IMAGE_SUFFIXES:
                index[_folded(file.name)].append(file)
                # A mask has its photo's stem and size, and would pass for the photo if that were missing.
                if file.parent == self._folder or not _MASK_FOLDER.fullmatch(file.parent.name):
                    index[_folded(file.stem)].append(file)
        return index


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths have in common before they differ."""
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(map(len, (first, second)))
    )


def stem_of(name: str) -> str:
    """An image's name without its folders or its suffix."""
    path = PureWindowsPath(name)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def _folded(name: str) -> str:
    """macOS stores accents apart from their letters, and neither it nor Windows minds letter case."""
    return unicodedata.normalize("NFC", name).casefold()
