"""Split lists: text files such as `train.txt` that name the images of a split, one on each line."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from data_gen.importers.annotations import LabelledImage
from data_gen.importers.files import files_in, read_lines
from data_gen.importers.image_finder import shared_start
from data_gen.importers.source import Source
from data_gen.importers.splits import SPLIT_WORDS
from pointing.console import warn
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES

_LIST_FOLDER = re.compile(r"(image[_ -]?)?(sets?|splits?|lists?)", re.IGNORECASE)
_LIST_NAME = re.compile(r"([a-z]+?)(?:[_ -]?(?:list|set|split|files|images|ids))?")
_LISTED_SUFFIXES = (*IMAGE_SUFFIXES, ".xml", ".csv", ".tsv", ".txt", ".json")


def with_listed_splits(labelled: list[LabelledImage], source: Source) -> list[LabelledImage]:
    """Apply the lists at the top of the source, or in a folder such as `splits/`, if it states no splits itself."""
    if any(image.split for image in labelled):
        return labelled
    inner = sorted(path for path in source.root.iterdir() if _LIST_FOLDER.fullmatch(path.name))
    splits, unmatched = read_split_lists(dict.fromkeys([source.root, source.folder.resolve(), *inner]), labelled)
    if unmatched and not splits:
        warn(f"the split lists name none of the labelled images, so they are not used ({unmatched[0]})")
    elif unmatched:
        source.skipped.add("lines of a split's list: no annotation", unmatched[0], len(unmatched))
    return [replace(image, split=splits.get(index)) for index, image in enumerate(labelled)]


def read_split_lists(folders: Iterable[Path], labelled: list[LabelledImage]) -> tuple[dict[int, str], list[str]]:
    """The split of each listed image, by its index in `labelled`, and the lines that name no image.

    A line may be a name or a path, with or without a suffix, in any letter case. `trainval` gives `train` to the
    images that no other list places.
    """
    by_name = defaultdict(list)
    for index, image in enumerate(labelled):
        for name in {image.id.casefold(), Path(_path_of(image)).stem.casefold()}:
            by_name[name].append(index)
    splits: dict[int, str] = {}
    unmatched = []
    for split, file in _find_lists(folders):
        for number, line in read_lines(file).items():
            path = PureWindowsPath(line.strip("\"',;").casefold())
            name = path.stem if path.suffix in _LISTED_SUFFIXES else path.name
            if name not in by_name:
                unmatched.append(f"{file} lists {line!r:.100}")
                continue
            index = _closest(path, by_name[name], labelled, f"{file}, line {number}")
            earlier = splits.setdefault(index, split.replace("trainval", "train"))
            if earlier not in (("train", "val") if split == "trainval" else (split,)):
                raise UserError(f"{file}: {labelled[index].id} is also in the {earlier} split")
    return splits, unmatched


def _find_lists(folders: Iterable[Path]) -> list[tuple[str, Path]]:
    """Each list with its split, and `trainval` last."""
    names = [(_LIST_NAME.fullmatch(file.stem.lower()), file) for folder in folders for file in files_in(folder, ".txt")]
    order = [*SPLIT_WORDS, "trainval"]
    found = sorted((order.index(name[1]), file) for name, file in names if name and name[1] in order)
    return [(SPLIT_WORDS.get(order[rank], "trainval"), file) for rank, file in found]


def _path_of(image: LabelledImage) -> str:
    return str(image.file) if isinstance(image.file, Path) else image.id


def _closest(path: PureWindowsPath, candidates: list[int], labelled: list[LabelledImage], where: str) -> int:
    """Of several images with one name, the one whose folders end as the line's do."""
    if len(candidates) == 1:
        return candidates[0]

    def shared_folders(index: int) -> int:
        return shared_start(path.parent.parts[::-1], Path(_path_of(labelled[index]).casefold()).parent.parts[::-1])

    first, second = sorted(candidates, key=shared_folders, reverse=True)[:2]
    if shared_folders(first) == shared_folders(second):
        raise UserError(
            f"{where}: {path.name} could be {_path_of(labelled[first])} or {_path_of(labelled[second])}; "
            "write its folder too"
        )
    return first
