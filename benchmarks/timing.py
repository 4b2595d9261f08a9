"""Running a contender in its own process, and setting the contenders side by side."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pointing.console import format_table, progress, warn
from pointing.errors import UserError

_MARK = "MEASURED "

Column = Callable[[dict[str, Any]], float]
"""A figure that is computed from what one run reported."""


def report(**figures: Any) -> None:
    """How a contender hands back its figures."""
    print(f"\n{_MARK}{json.dumps(figures)}")


def run(command: Sequence[Any], **env: str) -> dict[str, Any]:
    """What the command reported, and under `peak` the resident bytes of its largest process."""
    # Linux starts a child's peak at its parent's, so the command runs under a small go-between.
    go_between = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
        "print(f'\\n{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}'); sys.exit(code)"
    )
    with tempfile.TemporaryFile("w+") as errors:
        words = [sys.executable, "-c", go_between, *map(str, command)]
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | env)
        if done.returncode:
            errors.seek(0)
            raise UserError(f"{' '.join(words[3:])} failed:\n{errors.read()[-3000:]}")
    *lines, peak = done.stdout.splitlines()
    [figures] = [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
    return figures | {"peak": int(peak) * (1 if sys.platform == "darwin" else 1024)}


def take_turns(commands: Mapping[str, Sequence[Any]], repeats: int) -> dict[str, list[dict[str, Any]]]:
    """Each contender once, and round again, so that a slow spell of the machine falls on all alike."""
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in commands}
    for name in progress([name for _ in range(repeats) for name in commands], "measure", unit="runs"):
        try:
            if name in runs:
                runs[name].append(run(commands[name]))
        except UserError as error:
            if name == next(iter(commands)):
                raise
            warn(f"{name} is left out, because {error}")
            del runs[name]
    return runs


def comparison(
    runs: Mapping[str, list[dict[str, Any]]], items: int, unit: str, check: str, columns: Mapping[str, Column] = {}
) -> str:
    """Medians, with the first contender as the reference. `check` is a figure that shows they did the same work."""
    rates = {name: sorted(items / one["seconds"] for one in repeats) for name, repeats in runs.items()}
    reference_rate = statistics.median(next(iter(rates.values())))
    columns = {"peak GB": lambda one: (one.get("gpu_peak") or one["peak"]) / 1e9, **columns}
    rows = [["", f"{unit}/s", "range", "ours is faster by", *columns, check]]
    for name, repeats in runs.items():
        rate, spread = statistics.median(rates[name]), f"{_rounded(rates[name][0])}-{_rounded(rates[name][-1])}"
        more = (_rounded(statistics.median(map(column, repeats))) for column in columns.values())
        rows.append([name, _rounded(rate), spread, f"{reference_rate / rate:.2f}x", *more, str(repeats[0][check])])
    return format_table(rows)


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
