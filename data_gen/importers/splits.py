"""The splits that the names of files and folders stand for."""

import os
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

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FILLER = re.compile(
    r"(data|dataset|set|subset|split|fold|part|obj|image|img|photo|label|annotation|ann|instance|point|person|keypoint"
    r"|gt|coco|voc|yolo|json|xml|csv|v)s?",
    re.IGNORECASE,
)


def split_in(name: str) -> str | None:
    """`val` for `instances_val2017`, `Valid` or `obj_validation_data`. None if the name has no split, or several."""
    found = {SPLIT_WORDS.get(word.lower()) for word in _WORD.findall(name)} - {None}
    return found.pop() if len(found) == 1 else None


def folder_split(file: Path, root: Path) -> str | None:
    """The split of the outermost folder between `root` and `file` that names one. `valid` outranks `train_data`."""
    inside = file.parts[: len(root.parts)] == root.parts
    named = [at for at in range(len(root.parts), len(file.parts) - 1) if inside and split_in(file.parts[at])]
    named.sort(key=lambda at: file.parts[at].lower().rstrip("0123456789") not in SPLIT_WORDS)
    return next(filter(None, (_named_split(Path(*file.parts[: at + 1]), file.parts[at]) for at in named)), None)


def file_split(file: Path, root: Path) -> str | None:
    """For a file that describes many images. One image's file is named after the image, which may show a train."""
    return _named_split(file, file.stem) or folder_split(file, root)


def _named_split(path: Path, name: str) -> str | None:
    """`test_images` is a split. `blood_test` is one only beside its like, such as `blood_train`."""
    split, words = split_in(name), _WORD.findall(name)
    if split is None or all(word.lower() in SPLIT_WORDS or _FILLER.fullmatch(word) for word in words):
        return split
    word = next(word for word in _WORD.finditer(name) if word[0].lower() in SPLIT_WORDS)
    case = str.upper if word[0].isupper() else str.title if word[0].istitle() else str.lower
    others = (case(other) for other, its_split in SPLIT_WORDS.items() if its_split != split)
    twins = (path.with_name(path.name[: word.start()] + other + path.name[word.end() :]) for other in others)
    return split if any(map(os.path.exists, twins)) else None


def stated_split(name: str) -> str | None:
    """A split that a file states outright, which may be any word."""
    name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return None if name in ("", "default") else SPLIT_WORDS.get(name, name)


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(set(splits), key=lambda split: (split != "train", split != "val", split))
