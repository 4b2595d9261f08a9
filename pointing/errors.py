"""Errors that the user can fix, and helpers for their messages."""

import difflib
import errno
import importlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_PATH_ERRORS = {
    *(errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENOTEMPTY),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP),
}
_OUTPUT_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EPIPE}
_FULL_DISK = re.compile(
    # The operating system's words, which safetensors and Arrow pass on; then SQLite's; then those of `torch.save`.
    r"No space left on device|Disk quota exceeded|File too large|not enough space on the disk"
    r"|database or disk is full|disk I/O error|PytorchStreamWriter failed writing|inline_container\.cc.*unexpected pos"
)


class UserError(Exception):
    """Bad input. The message names the cause and the file, row or flag."""


def is_user_error(error: Exception) -> bool:
    """Whether the user can fix the cause: bad input, a path that cannot be used, a full disk or a closed pipe.

    Any other `OSError` is unexpected, and should keep its traceback.
    """
    if isinstance(error, OSError):
        return error.errno in _OUTPUT_ERRORS or (error.errno in _PATH_ERRORS and error.filename is not None)
    return isinstance(error, UserError)


@contextmanager
def naming_full_disk(folder: Path) -> Iterator[None]:
    """Within the block, a failure for lack of space becomes a `UserError`, whichever library was writing."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if not _is_full_disk(error):
            raise
        if _exceeds_file_size_limit(error):
            raise UserError(
                f"a file in {folder} is larger than this shell (`ulimit -f`) or this disk allows; raise the limit, or "
                "use another disk"
            ) from None
        raise UserError(
            f"the disk that holds {folder} is full; free some space, and run the same command again"
        ) from None


def _exceeds_file_size_limit(error: Exception) -> bool:
    """SQLite and `torch.save` do not pass on the cause, so a limit that is in force is taken to be it."""
    if "File too large" in str(error):
        return True
    if sys.platform == "win32" or "No space left" in str(error):
        return False
    import resource  # Not on Windows.

    return resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY


def _is_full_disk(error: BaseException | None) -> bool:
    if error is None:
        return False
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or _FULL_DISK.search(str(error)):
        return True
    return _is_full_disk(error.__cause__ or error.__context__)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message, or nothing when no known name is close."""
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def look_up(kind: str, name: str, registry: Mapping[str, T]) -> T:
    """`registry[name]`, or an error that lists the choices."""
    if name not in registry:
        raise UserError(f"unknown {kind} {name!r}; choose from {', '.join(registry)}")
    return registry[name]


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"{purpose} needs {error.name}: pip install 'pointing[{extra}]'") from None
