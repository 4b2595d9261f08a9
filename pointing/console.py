"""What the terminal shows. Notes and progress go to stderr, from the first rank only."""

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakSet

from tqdm import tqdm

_bars: "WeakSet[tqdm]" = WeakSet()


def quiet_libraries() -> None:
    """Leave the terminal to our own progress. Call it before importing transformers; `POINTING_VERBOSE=1` undoes it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not is_verbose():
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)


def is_verbose() -> bool:
    return bool(os.environ.get("POINTING_VERBOSE"))


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def note(message: str) -> None:
    if _is_first_rank():
        tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    note(f"warning: {message}")


def progress(items: Iterable[Any] | None, what: str, *, total: int | None = None, unit: str, done: int = 0) -> tqdm:
    """A progress bar, redrawn rarely when stderr is a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    bar = tqdm(
        items,
        desc=what,
        total=total,
        initial=done,
        unit=f" {unit}",
        mininterval=interval,
        maxinterval=60,
        dynamic_ncols=True,
        disable=not _is_first_rank(),
    )
    _bars.add(bar)
    return bar


def close_progress() -> None:
    """End the bars of work that was cut short, so that a last message has its own line."""
    for bar in list(_bars):
        bar.close()


def format_table(rows: Sequence[Sequence[str]], words: int = 1) -> str:
    """Columns of equal width: the first `words` to the left, and the numbers after them to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(widths[at]) if at < words else cell.rjust(widths[at]) for at, cell in enumerate(row))
        for row in rows
    )
