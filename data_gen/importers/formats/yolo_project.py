"""What lies around YOLO's label files: the names of the classes, and the lists of each split's images."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path, PureWindowsPath
from typing import Any

from data_gen.importers.files import child, files_in, files_under, read_lines
from data_gen.importers.image_finder import ImageFinder, shared_start
from data_gen.importers.source import Source
from data_gen.importers.splits import SPLIT_WORDS, in_order, split_in
from pointing.config import read_yaml, validate_as
from pointing.console import note, warn
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES

_YAML = (".yaml", ".yml")
_NAMES = (".names", ".labels", ".txt")


@dataclass(frozen=True)
class Classes:
    file: Path
    names: dict[int, str]
    keypoints: bool = False
    """Whether each line ends in keypoints, which would otherwise pass for a polygon."""


@dataclass(frozen=True)
class Project:
    classes: list[Classes]
    splits: dict[Path, str]
    """By image file."""

    def classes_in(self, labels: Path) -> Classes | None:
        """Those of the file of names nearest a folder. Some tools write one into each, each in its own order."""
        if len(self.classes) < 2:
            return self.classes[0] if self.classes else None
        folder = labels.resolve().parts

        def rank(classes: Classes) -> tuple[int, int]:
            return shared_start(classes.file.parts[:-1], folder), -len(classes.file.parts)

        best = max(map(rank, self.classes))
        first, *others = [classes for classes in self.classes if rank(classes) == best]
        for other in others:
            if other.names != first.names:
                raise UserError(f"{first.file} and {other.file} name the classes differently; import the one you mean")
        return Classes(first.file, first.names, any(classes.keypoints for classes in self.classes))


def is_names_file(file: Path) -> bool:
    return file.suffix.lower() in (".names", ".labels") or file.name.lower() in ("classes.txt", "labels.txt")


def read_project(source: Source, chosen: Path | None) -> Project:
    """`chosen` is the settings file that the user named, if any."""
    inside = [file for file in source.files(*_YAML, *_NAMES) if file.suffix.lower() in _YAML or is_names_file(file)]
    # The user may have named one folder of a project, whose names then lie above it.
    above = [files_in(folder, *_YAML, *_NAMES) for folder in (source.folder, source.root, source.root.parent)]
    classes: list[Classes] = []
    settings: dict[Path, dict[str, Any]] = {}
    for files in [[chosen] if chosen else [], inside, *above]:
        for file in (file.parent.resolve() / file.name for file in files):
            if is_names_file(file):
                classes.append(Classes(file, _read_names(file)))
            elif file.suffix.lower() in _YAML and (values := _read_settings(file, must=files == [chosen])):
                classes.append(Classes(file, _listed_names(values, file), bool(values.get("kpt_shape"))))
                settings[file] = values
        if classes:
            note(f"the names of the classes are from {classes[0].file}" + " and others" * (len(classes) > 1))
            break
    if not source.path.is_dir():
        return Project(classes, {})
    entries = [entry for file, values in settings.items() for entry in _split_entries(file, values)]
    lists = [(split_in(file.stem) or "", file) for file in source.files(".txt") if _is_split_list(file)]
    return Project(classes, _read_splits(entries or lists, source))


def _read_settings(file: Path, must: bool) -> dict[str, Any]:
    """Empty for a YAML file that is about something else."""
    if not must and b"names" not in file.read_bytes().lower() and file.stem.lower() not in ("data", "dataset"):
        return {}
    values = {str(key).lower(): value for key, value in read_yaml(file).items()}
    if must and "names" not in values:
        raise UserError(f"{file} has no `names`, so it does not describe a YOLO dataset")
    return values if "names" in values else {}


def _listed_names(values: dict[str, Any], file: Path) -> dict[int, str]:
    names = dict(enumerate(values["names"])) if isinstance(values["names"], list) else values["names"]
    names = validate_as(dict[int, str | int | float], names, f"{file}: names")
    if str(values.get("nc", len(names))).strip() != str(len(names)):
        raise UserError(f"{file} has nc: {values['nc']}, but {len(names)} names")
    return {index: str(name) for index, name in names.items()}


def _read_names(file: Path) -> dict[int, str]:
    lines = read_lines(file)
    if blank := sorted(set(range(1, len(lines) + 1)) - lines.keys()):
        raise UserError(f"{file}, line {blank[0]} is blank, so the numbers of the classes after it are in doubt")
    return dict(enumerate(lines.values()))


def _split_entries(file: Path, values: dict[str, Any]) -> Iterator[tuple[str, Path]]:
    """The folders and lists of each split. Paths are often another machine's: the longest end that exists serves."""
    for key, split in SPLIT_WORDS.items():
        entries = values.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            path = PureWindowsPath(str(values.get("path") or ""), str(entry))
            parts = [part for part in path.parts if part not in (path.anchor, "..")]
            ends = (reduce(child, parts[start:], file.parent) for start in range(len(parts)))
            found = next((end for end in ends if end.exists()), None)
            # Roboflow's `../test/images` must not shrink to an `images` that is not the split's own.
            if found and split_in(str(entry)) in (None, split_in(str(found.relative_to(file.parent)))):
                yield split, found
            else:
                warn(f"{file} puts {key} in {entry}, which is not there; the names of folders decide instead")


def _is_split_list(file: Path) -> bool:
    if not split_in(file.stem) or file.name.lower().startswith("readme"):
        return False
    return next(iter(read_lines(file).values()), "").lower().endswith(IMAGE_SUFFIXES)


def _read_splits(entries: list[tuple[str, Path]], source: Source) -> dict[Path, str]:
    splits: dict[Path, str] = {}
    # A list only sorts images into splits, so it may lie further from them than their label files do.
    finder, shared = ImageFinder(source, []), set()
    for split in in_order(split for split, _ in entries):
        for path in (path for name, path in entries if name == split):
            lines = () if path.is_dir() else read_lines(path).values()
            for image in files_under(path) if path.is_dir() else [finder.find(path, it, split=split) for it in lines]:
                if not isinstance(image, Path):
                    source.skipped.add("lines of a split's list: no such image", f"{image.name} in {path}")
                elif image.suffix.lower() in IMAGE_SUFFIXES and splits.setdefault(image, split) != split:
                    shared.add(image)
    if shared:
        first = min(shared)
        warn(
            f"{len(shared)} images are listed in two splits, and stay in one: {first.name} in {splits[first]}, for one"
        )
    return splits
