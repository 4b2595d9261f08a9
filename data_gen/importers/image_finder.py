"""Matching annotations to image files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from data_gen.importers.annotations import Missing
from data_gen.importers.files import walk
from data_gen.importers.source import Source
from data_gen.importers.splits import folder_split, split_in
from pointing.console import warn
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES

Parts = tuple[str, ...]
Closeness = tuple[int, ...]

_IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?|photos?)([_ -].*)?", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(.*[_ -])?(masks?|segmentation(class|object)?)", re.IGNORECASE)
_SURVEYED_NAMESAKES = 10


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


class ImageFinder:
    """Looks only inside one folder: `--images`, or else `folder`, or else the source's root.

    `named` holds each annotation file with each image that it names. Where the others are found shows which
    namesakes must not stand in for one that is lost.
    """

    def __init__(self, source: Source, named: Sequence[tuple[Path, str]], folder: Path | None = None) -> None:
        self._source, self._named = source, named
        self._given = (source.images or folder or source.root).resolve()
        self._homes: dict[Hashable, Path] = {}
        self._warned = False

    def find(self, annotation: Path, *names: str, split: str | None = None) -> Path | Missing:
        """The image for the first of `names` that has one.

        A name may be a path on another machine, and may lack its suffix. If a folder here ends as the path's does,
        the image has to be in it. Then the one in the split's folder wins, and then the nearest.
        """
        annotation = annotation.parent.resolve() / annotation.name
        paths = [path for path in map(PureWindowsPath, names) if path.name]
        stated: Parts = ()
        for path in paths:
            if file := self._beside(annotation, path):
                return file
            ending = self._index.ending(path.parent.parts)
            files = self._nearest(annotation, path.name, ending, split)
            if stated and not ending:
                # A bare name does not undo the folder that an earlier name stated, unless the pair was moved together.
                beside = [file for file in files if file.parent == annotation.parent]
                files = beside or self._nearest(annotation, path.name, stated, split)
            stated = ending or stated
            if files := [file for file in files if not self._is_stray(annotation, path, file)]:
                file = _closest(annotation, path, files)
                self._warn_if_scattered((_siblings(annotation, path), split), annotation, file)
                return file
        namesake = next(filter(None, (self._index.namesake(path.name) for path in paths)), None)
        return Missing(paths[-1].name if paths else "with no name", self._given, namesake)

    def _beside(self, annotation: Path, path: PureWindowsPath) -> Path | None:
        """The usual case, which needs no search."""
        file = Path(os.path.normpath(annotation.parent / path.as_posix()))
        fits = file.is_relative_to(self._given) and file.suffix.lower() in IMAGE_SUFFIXES
        return file if fits and len(file.name.encode(errors="replace")) < 256 and file.is_file() else None

    def _nearest(self, annotation: Path, name: str, ending: Parts, split: str | None) -> list[Path]:
        """Of several, those in a folder called as the annotation's is: `images/day1` for `labels/day1`."""
        folder, own = annotation.parent, folder_split(annotation, self._source.root)
        files = self._index.nearest(folder, name, ending, own, split)
        if len(files) > 1 and not ending:
            alike = self._index.nearest(folder, name, self._index.ending(folder.parts), own, split)
            if alike and _closeness(annotation, alike[0]) >= _closeness(annotation, files[0]):
                return alike
        return files

    def _is_stray(self, annotation: Path, path: PureWindowsPath, file: Path) -> bool:
        """Whether the image's siblings are in a closer folder, or this folder has closer annotations of its own."""
        if self._source.images and self._given in (file, file.parent):
            return False
        of_siblings, of_folder = self._survey
        closeness = _closeness(annotation, file)
        best = of_siblings.get(_siblings(annotation, path)) or of_siblings.get(annotation.parent, ())
        return closeness < best or closeness < of_folder.get(file.parent, ())

    def _warn_if_scattered(self, siblings: Hashable, annotation: Path, file: Path) -> None:
        """Nothing tells a set that was sorted into folders from one with a stray among them."""
        home = self._homes.setdefault(siblings, file.parent)
        if home != file.parent and not self._warned:
            self._warned = True
            warn(f"{annotation} is matched to {file} by name alone, though the images named with it are in {home}")

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self._given)

    @cached_property
    def _survey(self) -> tuple[dict[Hashable, Closeness], dict[Path, Closeness]]:
        """The closest match of each set of siblings, and of each folder of images."""
        of_siblings: dict[Hashable, Closeness] = {}
        of_folder: dict[Path, Closeness] = {}
        resolved = {file: file.parent.resolve() / file.name for file in {file for file, _ in self._named}}
        for given, name in self._named:
            annotation, path = resolved[given], PureWindowsPath(name)
            files = self._nearest(annotation, path.name, self._index.ending(path.parent.parts), None)
            for file in files[:_SURVEYED_NAMESAKES]:
                closeness, siblings = _closeness(annotation, file), _siblings(annotation, path)
                of_siblings[siblings] = max(of_siblings.get(siblings, ()), closeness)
                of_folder[file.parent] = max(of_folder.get(file.parent, ()), closeness)
        return of_siblings, of_folder


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths have in common before they differ."""
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(map(len, (first, second)))
    )


def stem_of(name: str) -> str:
    """An image's name without its folders or its suffix."""
    path = PureWindowsPath(name)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def _siblings(annotation: Path, path: PureWindowsPath) -> Hashable:
    """Images belong together if their own annotation files share a folder, or if one file gives them one folder."""
    return annotation.parent if annotation.stem in (path.name, path.stem) else (annotation, path.parent)


def _closeness(annotation: Path, file: Path) -> Closeness:
    """How alike the two folders begin, how alike they end, and whether the image's is named as one for images."""
    ours, theirs = annotation.parts[:-1], file.parts[:-1]
    return (
        shared_start(ours, theirs),
        shared_start([*map(folded, ours[::-1])], [*map(folded, theirs[::-1])]),
        bool(_IMAGE_FOLDER.fullmatch(theirs[-1]) or split_in(theirs[-1])),
    )


def _closest(annotation: Path, path: PureWindowsPath, files: list[Path]) -> Path:
    def rank(file: Path) -> tuple[int, ...]:
        for_images = bool(_IMAGE_FOLDER.fullmatch(file.parent.name))
        return *_closeness(annotation, file), for_images, path.name in (file.name, file.stem)

    if len(files) == 1:
        return files[0]
    first, second = sorted(files, key=rank, reverse=True)[:2]
    if rank(first) == rank(second):
        raise UserError(f"{annotation}: {path.name} could be {first} or {second}; keep one, or give --images")
    return first


def folded(name: str) -> str:
    """macOS stores accents apart from their letters, and neither it nor Windows minds letter case."""
    return unicodedata.normalize("NFC", name).casefold()


def _endings(folders: Sequence[str]) -> list[Parts]:
    parts = tuple(map(folded, folders))
    return [parts[start:] for start in range(len(parts) + 1)]
