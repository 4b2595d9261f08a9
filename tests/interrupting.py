"""Running a command that sends itself a signal at a chosen operation on a file."""

import os
import signal
import sys

from pointing.cli import main

_FILE_EVENTS = {"open", "os.rename", "os.mkdir", "os.remove", "os.rmdir"}


def attempt(words, folder, moment, signal_number, operations):
    """Run a command in `folder`. `operations` counts those on its files, and the signal comes at number `moment`."""
    os.chdir(folder)
    # A shell makes its background jobs ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout = sys.stderr = (folder.parent / "output.log").open("a", buffering=1)
    process, inside = os.getpid(), str(folder)

    def count(event, arguments):
        is_on_a_path = event in _FILE_EVENTS and isinstance(arguments[0], str | os.PathLike)
        if is_on_a_path and os.getpid() == process and os.path.abspath(arguments[0]).startswith(inside):  # noqa: PTH100
            operations.value += 1
            if operations.value == moment:
                os.kill(process, signal_number)

    sys.addaudithook(count)
    main(words)
