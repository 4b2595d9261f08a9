"""What is to be imported: where it lies, and which of it the user wants."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from data_gen.importers.files import child, files_in, files_under, read_json
from data_gen.importers.splits import split_in
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES

T = TypeVar("T")

SAMPLED_FILES = 12
"""Files of each kind that are opened to recognise a format."""

_ANNOTATION_FOLDER = re.compile(r"(annotations?|anns?|labels?|jsons?|xmls?|csvs?|points)([_ -].*)?", re.IGNORECASE)


class Skipped:
    """Reasons read on from a number, as in `3 images: missing`. Each keeps its first case, to show where to look."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, reason: str, case: object = "", count: int = 1) -> None:
        if count:
            self.counts[reason] += count
            # A case may quote a stranger's file, which should not get to write control codes to the terminal.
            self._first.setdefault(reason, "".join(filter(str.isprintable, str(case)))[:200])

    def lines(self) -> list[str]:
        width = len(str(max(self.counts.values(), default=0)))
        return [
            f"{count:{width}} {reason}" + (f" (first: {self._first[reason]})" if self._first[reason] else "")
            for reason, count in self.counts.most_common()
        ]


@dataclass(frozen=True)
class Source:
    """`path` and the options of `import_dataset`, with the tally that reading it adds to."""

    path: Path
    images: Path | None = None
    labels: tuple[str, ...] = ()
    counts: frozenset[int] | None = None
    limit: int | None = None
    skip_missing: bool = False
    skip_invalid: bool = False
    allow_private: bool = False
    workers: int = 32
    skipped: Skipped = field(default_factory=Skipped)

    @cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def root(self) -> Path:
        """The whole dataset's folder, as an absolute path: above an `annotations/` or `labels/train/` of no images."""
        folder = self.folder.resolve()
        top = folder.parent if split_in(folder.name) and _ANNOTATION_FOLDER.fullmatch(folder.parent.name) else folder
        if not _ANNOTATION_FOLDER.fullmatch(top.name):
            return folder
        beside = files_in(folder, *IMAGE_SUFFIXES) or files_in(child(folder, "images"), *IMAGE_SUFFIXES)
        return folder if beside else top.parent

    def files(self, *suffixes: str) -> list[Path]:
        return [file for file in self._files if file.suffix.lower() in suffixes]

    def candidates(self, *suffixes: str) -> list[Path]:
        """The files to read once the format is known. A file that the user names may have any suffix."""
        return self.files(*suffixes) if self.path.is_dir() else [self.path]

    def sample(self, *suffixes: str) -> list[Path]:
        """A few files, taken from each folder in turn."""
        folders = [list(files) for _, files in itertools.groupby(self.files(*suffixes), lambda file: file.parent)]
        return [file for turn in itertools.zip_longest(*folders) for file in turn if file][:SAMPLED_FILES]

    def documents(
        self, files: list[Path], parse: Callable[[Path], T], fits: Callable[[T], bool], kind: str
    ) -> Iterator[tuple[Path, T]]:
        """Each of `files` that is of this `kind`, parsed. A folder may hold others too, which are tallied."""
        found = False
        for file in files:
            if fits(document := parse(file)):
                found = True
                yield file, document
            else:
                self.skipped.add(f"files: not {kind}", file)
        if not found:
            raise UserError(f"{self.path} {'holds no file that is' if self.path.is_dir() else 'is not'} {kind}")

    def holds_json(self, fits: Callable[[Any], bool]) -> bool:
        """Whether a sampled JSON file fits. One that cannot be parsed is an error only if no other does."""
        if any(fits(outline) for outline in self._outlines if not isinstance(outline, UserError)):
            return True
        for outline in self._outlines:
            if isinstance(outline, UserError):
                raise outline
        return False

    @cached_property
    def _files(self) -> list[Path]:
        return files_under(self.path) if self.path.is_dir() else [self.path]

    @cached_property
    def _outlines(self) -> list[Any]:
        outlines = []
        for file in self.sample(".json"):
            try:
                outlines.append(_outline(read_json(file), depth=4))
            except UserError as error:
                outlines.append(error)
        return outlines


def _outline(value: Any, depth: int) -> Any:
    """The start of each list and mapping. Four formats are JSON, and a file may be too large to parse for each."""
    if isinstance(value, dict):
        return {key: _outline(value[key], depth - 1) for key in itertools.islice(value, 100 if depth else 0)}
    if isinstance(value, list):
        return [_outline(item, depth - 1) for item in value[: 3 if depth else 0]]
    return None
