"""Atomic writes and folder locks: an output appears complete or not at all, and never replaces a user's files."""

import json
import math
import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from pointing.errors import UserError, naming_full_disk

LOCK_NAME = ".lock"
_DRAFTS = ".*.draft*"
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_SEARCH_INTERVAL = 60
_searched: dict[Path, float] = {}


def refuse_existing(path: Path, advice: str = "choose another --out") -> None:
    """Raise `UserError` if `path` exists, unless it is an empty folder."""
    if path.exists() and not _is_empty_folder(path):
        raise UserError(f"{path} already exists; {advice}")


@contextmanager
def lock_folder(folder: Path, markers: Sequence[str], flag: str) -> Iterator[None]:
    """Lock `folder` against other processes. It must be new, be empty, or hold one of the files in `markers`."""
    if folder.exists() and not any((folder / sign).exists() for sign in markers):
        temporary = {folder / LOCK_NAME, *folder.glob(_DRAFTS)}
        if not folder.is_dir() or set(folder.iterdir()) - temporary:
            raise UserError(f"{folder} already holds something else; choose another {flag}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_NAME).acquire(timeout=0)
    except Timeout:
        raise UserError(f"another process is working in {folder}") from None
    with lock, naming_full_disk(folder):
        # What `atomic_output` left when its process was killed.
        for draft in [*folder.glob(_DRAFTS), *folder.glob(f"*/{_DRAFTS}")]:
            remove(draft)
        yield


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path. The file or folder written there becomes `path` if the block succeeds.

    An existing empty folder is filled, not replaced, because it may be a working directory or a mount point.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    in_place = _is_empty_folder(path)
    draft = (path if in_place else path.parent) / f".{path.stem}.{_HOST}-{os.getpid()}.draft{path.suffix}"
    _remove_abandoned_drafts(draft.parent)
    # A restarted container gives this process the id of the one that was killed.
    remove(draft)
    try:
        with naming_full_disk(path.parent):
            yield draft
        if in_place and draft.is_dir():
            refuse_existing(path)
            # Files go last: one of them marks the output as complete.
            for entry in sorted(draft.iterdir(), key=Path.is_file):
                entry.replace(path / entry.name)
        else:
            draft.replace(path)
    finally:
        remove(draft)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Delete the drafts of killed processes. Those of another machine, which may still be running, are left."""
    # A folder that gets many files is searched once.
    if time.monotonic() - _searched.get(folder, -math.inf) < _SEARCH_INTERVAL:
        return
    _searched[folder] = time.monotonic()
    for draft in folder.glob(_DRAFTS):
        if (owner := re.search(rf"\.{_HOST}-(\d+)\.draft", draft.name)) and not psutil.pid_exists(int(owner[1])):
            with suppress(OSError):
                remove(draft)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and all(entry.match(_DRAFTS) for entry in path.iterdir())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_output(path) as draft:
        # A reply may end in half of a surrogate pair.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, values: Any) -> None:
    write_text(path, json.dumps(values, indent=2) + "\n")
