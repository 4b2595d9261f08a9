"""Mistakes that a user can mend, and how a command reports them."""

import difflib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from pointing.console import close_progress

T = TypeVar("T")


class UserError(Exception):
    """Bad input. The message names the cause and the file, row or flag."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Turn a mistake into one line on stderr and exit code 2."""
    try:
        yield
    except (UserError, OSError) as error:
        close_progress()
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message, or nothing when no known name is close."""
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def look_up(kind: str, name: str, registry: Mapping[str, T]) -> T:
    """`registry[name]`, or an error that lists the choices."""
    if name not in registry:
        raise UserError(f"unknown {kind} {name!r}; choose from {', '.join(registry)}")
    return registry[name]
