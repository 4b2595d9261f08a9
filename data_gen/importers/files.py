"""Finding and reading the files of a labelled dataset, whichever system they were saved on."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from pointing.errors import UserError

MAX_ANNOTATION_BYTES = 50_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif")


def child(folder: Path, name: str) -> Path:
    """`folder / name`, in whatever letter case it has on disk."""
    matches = [path for path in folder.iterdir() if path.name.lower() == name.lower()] if folder.is_dir() else []
    return matches[0] if len(matches) == 1 else folder / name


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Sorted, and without hidden files such as the `._` twins that macOS leaves."""
    paths = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith("."))


def read_annotation_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_ANNOTATION_BYTES:,} bytes for an annotation file")
    return path.read_bytes()


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    try:
        text = read_annotation_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


class ImageFinder:
    """Matches annotation files to images, only ever inside the given folders."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folder = next((folder for folder in folders if files_in(folder, *IMAGE_SUFFIXES)), folders[0])
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for path in files_in(self._folder, *IMAGE_SUFFIXES):
            self._by_stem[path.stem.lower()].append(path)

    def find(self, annotation: Path, declared: str) -> Path:
        """The image named like `annotation`, or else the one that it declares."""
        named = PureWindowsPath(declared)
        for stem in (annotation.stem, named.stem, named.name):
            found = self._by_stem.get(stem.lower(), [])
            if len(found) > 1:
                found = [path for path in found if path.name == named.name] or found
            if len(found) > 1:
                raise UserError(f"{annotation} could describe {found[0].name} or {found[1].name}")
            if found:
                return found[0]
        raise UserError(
            f"{annotation}: its image {named.name or annotation.stem} is not in {self._folder}; "
            "name the folder of images with --images"
        )
