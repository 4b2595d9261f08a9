"""The images below a folder, looked up in a time that does not grow with the number that share a name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from data_gen.importers.files import walk
from data_gen.importers.splits import folder_split
from pointing.images import IMAGE_SUFFIXES

Parts = tuple[str, ...]

_MASK_FOLDER = re.compile(r"(.*[_ -])?(masks?|segmentation(class|object)?)", re.IGNORECASE)


class ImageIndex:
    """An image is filed under its name and its stem, with each ending of its folder: `a/b`, `b` and none."""

    def __init__(self, given: Path) -> None:
        self._top = given if given.is_dir() else given.parent
        self._endings: set[Parts] = {()}
        self._files: dict[tuple[str, Parts], list[Path]] = defaultdict(list)
        self._by_ancestor: dict[tuple[str, Parts, str | None, str | None], dict[Parts, list[Path]]] = {}
        for folder, folders, names in walk(given) if given.is_dir() else [(self._top, [], [given.name])]:
            files = [folder / name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
            endings = _endings(folder.relative_to(self._top.parent).parts)
            # An empty folder may have lost its images. One of other files or of folders never had any.
            if files or not (folders or names):
                self._endings.update(endings)
            # A mask has its photo's stem and size, and would pass for the photo if that were missing.
            masks = folder != self._top and _MASK_FOLDER.fullmatch(folder.name)
            for file in files:
                for name in [file.name] if masks else [file.name, file.stem]:
                    for ending in endings:
                        self._files[folded(name), ending].append(file)

    def ending(self, folders: Sequence[str]) -> Parts:
        """The longest ending of a path, which may be another machine's, that a folder of images here has too."""
        return next(ending for ending in _endings(folders) if ending in self._endings)

    def namesake(self, name: str) -> Path | None:
        return next(iter(self._files.get((folded(name), ()), [])), None)

    def nearest(self, folder: Path, name: str, ending: Parts, own: str | None, split: str | None) -> list[Path]:
        """The images that share most ancestors with `folder`: in no split but `own`, and in `split` if any is."""
        key = (folded(name), ending, own, split)
        if key not in self._by_ancestor:
            splits = {file: folder_split(file, self._top) for file in self._files.get(key[:2], [])}
            # Split folders often number their images alike, so a namesake in another split is another image.
            files = [file for file in splits if own is None or splits[file] in (None, own)]
            self._by_ancestor[key] = defaultdict(list)
            for file in [file for file in files if split and splits[file] == split] or files:
                # Every image shares what lies above the top, so the empty path stands for all of that.
                for depth in [0, *range(len(self._top.parts) + 1, len(file.parts))]:
                    self._by_ancestor[key][file.parts[:depth]].append(file)
        below = self._by_ancestor[key]
        ancestors = (folder.parts[:depth] for depth in range(len(folder.parts), -1, -1))
        return next((below[ancestor] for ancestor in ancestors if ancestor in below), [])


def folded(name: str) -> str:
    """macOS stores accents apart from their letters, and neither it nor Windows minds letter case."""
    return unicodedata.normalize("NFC", name).casefold()


def _endings(folders: Sequence[str]) -> list[Parts]:
    parts = tuple(map(folded, folders))
    return [parts[start:] for start in range(len(parts) + 1)]
