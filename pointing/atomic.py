"""Outputs that appear whole or not at all, and never in place of a user's work."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pointing.errors import UserError

_LOCK = ".lock"


def refuse_existing(path: Path, advice: str = "choose another --out") -> None:
    """An empty folder counts as free."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} already exists; {advice}")


@contextmanager
def lock_folder(folder: Path, signs: Sequence[str], flag: str) -> Iterator[None]:
    """Keep other processes out of `folder`. It must be new, empty, or one of ours, which any file in `signs` shows."""
    if folder.exists() and not any((folder / sign).exists() for sign in signs):
        ours = {folder / _LOCK, *folder.glob(".*.draft*")}
        if not folder.is_dir() or set(folder.iterdir()) - ours:
            raise UserError(f"{folder} already holds something else; choose another {flag}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise UserError(f"another process is working in {folder}") from None
    with lock:
        # What `atomic_output` left when its process was killed.
        for draft in folder.glob(".*.draft*"):
            remove(draft)
        yield


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`. The file or folder made there is renamed to `path` on success."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{os.getpid()}.draft{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_output(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, values: Any) -> None:
    write_text(path, json.dumps(values, indent=2) + "\n")
