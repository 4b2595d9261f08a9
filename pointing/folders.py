"""Walking and naming a user's folders."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def walk(root: Path, max_depth: float = math.inf) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk`, but sorted and without hidden entries. Symlinks are followed, and each folder is visited once."""
    seen: set[Path] = set()
    for name, folders, names in os.walk(root, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen or len(folder.parts) - len(root.parts) > max_depth:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(entry for entry in folders if not entry.startswith((".", "__MACOSX")))
        yield folder, folders, sorted(entry for entry in names if not entry.startswith("."))


def absolute_name(name: str) -> str:
    """A file or a folder as it can be found from any working directory. Any other name, such as the Hub's, is kept."""
    path = Path(name).expanduser()
    if path.is_file():
        # The images of chat data lie beside its file, which in the Hub's cache is a link to elsewhere.
        return str(path.parent.resolve() / path.name)
    return str(path.resolve()) if path.is_dir() else name
