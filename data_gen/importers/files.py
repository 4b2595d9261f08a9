"""Finding and reading the files of a labelled dataset, whichever system they were saved on."""

import json
import math
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pydantic import BaseModel, ConfigDict, model_validator

from pointing.errors import UserError
from pointing.example import Size

MAX_ANNOTATION_BYTES = 500_000_000
MAX_FOLDER_DEPTH = 8

NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def child(folder: Path, name: str) -> Path:
    """`folder / name`, in whatever letter case it has on disk."""
    matches = [path for path in folder.iterdir() if path.name.lower() == name.lower()] if folder.is_dir() else []
    return matches[0] if len(matches) == 1 else folder / name


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Sorted, and without hidden files such as the `._` twins that macOS leaves."""
    paths = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith("."))


def walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Each folder with the names of its folders and files, none hidden. Links are followed, to each folder once."""
    seen: set[Path] = set()
    for name, folders, names in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen or len(folder.parts) - len(root.parts) > MAX_FOLDER_DEPTH:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(it for it in folders if not it.startswith((".", "__MACOSX")))
        yield folder, folders, sorted(it for it in names if not it.startswith("."))


def files_under(root: Path) -> list[Path]:
    return [folder / name for folder, _, names in walk(root) for name in names]


def read_annotation_file(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"{path} is not a regular file")
    if path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_ANNOTATION_BYTES:,} bytes for an annotation file")
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_annotation_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_lines(path: Path) -> dict[int, str]:
    """The lines that are not blank, stripped, by their number from 1."""
    return {number: line.strip() for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()}


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_annotation_file(path), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left alone, `json` keeps the last value of a key and says nothing of the others."""
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if value != values[key]:
                raise ValueError(f"the key {key!r} is given twice, with different values")
    return values


def read_xml(path: Path) -> ElementTree.Element:
    """The root element. Tags and attribute names are put in lower case, without their namespaces."""
    try:
        # Expat loads no external entities, and stops entities that expand without bound.
        root = ElementTree.fromstring(read_annotation_file(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {name.rpartition("}")[2].lower(): value.strip() for name, value in element.items()}
    return root


def number(text: str | None, what: str) -> float:
    """`what` names the file and the place in it."""
    if text is None:
        raise UserError(f"{what} is missing")
    if not NUMBER.fullmatch(text.strip()) or not math.isfinite(float(text)):
        raise UserError(f"{what} is {text.strip()[:40]!r}, not a number such as 12 or 12.5")
    return float(text)


def declared_size(width: float | None, height: float | None) -> Size | None:
    """None where the labelling tool left the size out, or wrote zeros."""
    return (round(width), round(height)) if width and height else None


@lru_cache(maxsize=1000)
def plain_key(key: str) -> str:
    """One spelling for `imagePath`, `image_path` and `Image Path`."""
    return re.sub(r"[\W_]", "", key).lower()


def has_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and set(map(plain_key, keys)) <= set(map(plain_key, value))


class Record(BaseModel):
    """A JSON object. Keys match in any naming style, null counts as absent, and unknown keys are ignored."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        alias_generator=plain_key,
        loc_by_alias=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError("should be a JSON object")
        return {plain_key(key): value for key, value in values.items() if value is not None}
