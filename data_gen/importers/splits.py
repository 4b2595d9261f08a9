"""The splits that the names of files and folders stand for."""

import re
from collections.abc import Iterable
from pathlib import Path

UNLISTED = "unlisted"
"""For images that a source with splits puts in none."""

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_in(name: str) -> str | None:
    """`val` for `instances_val2017`, `Valid` or `obj_validation_data`. None if the name has no split, or several."""
    found = {SPLIT_WORDS.get(word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)} - {None}
    return found.pop() if len(found) == 1 else None


def folder_split(file: Path, root: Path) -> str | None:
    """The split of the outermost folder between `root` and `file` that names one. `valid` outranks `train_data`."""
    folders = file.parent.relative_to(root).parts if file.is_relative_to(root) else ()
    bare = [name for name in folders if name.lower().rstrip("0123456789") in SPLIT_WORDS]
    return next(filter(None, map(split_in, [*bare, *folders])), None)


def file_split(file: Path, root: Path) -> str | None:
    """For a file that describes many images. One image's file is named after the image, which may show a train."""
    return split_in(file.stem) or folder_split(file, root)


def stated_split(name: str) -> str | None:
    """A split that a file states outright, which may be any word."""
    name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return None if name in ("", "default") else SPLIT_WORDS.get(name, name)


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(set(splits), key=lambda split: (split != "train", split != "val", split))
