"""Split lists: text files such as `train.txt` that name the images of a split, one per line."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from data_gen.importers.annotations import LabelledImage
from data_gen.importers.files import files_in
from data_gen.importers.image_finder import common_prefix_length
from data_gen.importers.source import ImportSource
from data_gen.importers.splits import SPLIT_ALIASES
from pointing.console import warn
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES
from pointing.text_files import read_lines

_LIST_FOLDER = re.compile(r"(image[_ -]?)?(sets?|splits?|lists?)", re.IGNORECASE)
_LIST_NAME = re.compile(r"([a-z]+?)(?:[_ -]?(?:list|set|split|files|images|ids))?")
_LISTED_SUFFIXES = (*IMAGE_SUFFIXES, ".xml", ".csv", ".tsv", ".txt", ".json")


def apply_split_lists(labelled_images: list[LabelledImage], source: ImportSource) -> list[LabelledImage]:
    """Assign splits from the lists in the source's root, or in a folder such as `splits/`.

    The lists are ignored if the annotations already assign splits.
    """
    if any(image.split for image in labelled_images):
        return labelled_images
    list_folders = sorted(path for path in source.root.iterdir() if _LIST_FOLDER.fullmatch(path.name))
    folders = dict.fromkeys([source.root, source.folder.resolve(), *list_folders])
    splits, unmatched = read_split_lists(folders, labelled_images)
    if unmatched and not splits:
        warn(f"the split lists name none of the labelled images, so they are not used ({unmatched[0]})")
    elif unmatched:
        source.skipped.add("lines of a split's list: no annotation", unmatched[0], len(unmatched))
    return [replace(image, split=splits.get(index)) for index, image in enumerate(labelled_images)]


def read_split_lists(folders: Iterable[Path], labelled_images: list[LabelledImage]) -> tuple[dict[int, str], list[str]]:
    """Return the split of each listed image by its index in `labelled_images`, and the lines that match no image.

    A line may be a name or a path, with or without a suffix, in any letter case. Images in `trainval` go to `train`
    unless another list assigns them a split.
    """
    by_name = defaultdict(list)
    for index, image in enumerate(labelled_images):
        for name in {image.id.casefold(), Path(_image_path(image)).stem.casefold()}:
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
            index = _best_match(path, by_name[name], labelled_images, f"{file}, line {number}")
            earlier = splits.setdefault(index, split.replace("trainval", "train"))
            if earlier not in (("train", "val") if split == "trainval" else (split,)):
                raise UserError(f"{file}: {labelled_images[index].id} is also in the {earlier} split")
    return splits, unmatched


def _find_lists(folders: Iterable[Path]) -> list[tuple[str, Path]]:
    """Return (split, file) for each split list in `folders`, with `trainval` last."""
    names = [(_LIST_NAME.fullmatch(file.stem.lower()), file) for folder in folders for file in files_in(folder, ".txt")]
    order = [*SPLIT_ALIASES, "trainval"]
    found = sorted((order.index(name[1]), file) for name, file in names if name and name[1] in order)
    return [(SPLIT_ALIASES.get(order[rank], "trainval"), file) for rank, file in found]


def _image_path(image: LabelledImage) -> str:
    return str(image.file) if isinstance(image.file, Path) else image.id


def _best_match(path: PureWindowsPath, candidates: list[int], labelled_images: list[LabelledImage], where: str) -> int:
    """Among images with the same name, return the one whose trailing folders best match those of `path`."""
    if len(candidates) == 1:
        return candidates[0]

    paths = {index: _image_path(labelled_images[index]) for index in candidates}

    def shared_folders(index: int) -> int:
        return common_prefix_length(path.parent.parts[::-1], Path(paths[index].casefold()).parent.parts[::-1])

    first, second = sorted(candidates, key=shared_folders, reverse=True)[:2]
    if shared_folders(first) == shared_folders(second):
        raise UserError(f"{where}: {path.name} could be {paths[first]} or {paths[second]}; write its folder too")
    return first
