"""`sweep.json`: the cells of a sweep's folder, and how its datasets were made."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import Field

from pointing.atomic import write_json
from pointing.config import FORMAT_VERSION, Settings, read_versioned_json, validate_as

SWEEP_NAME = "sweep.json"
DATA_FOLDER = "data"


class RecordedCell(Settings):
    condition: str
    panel: str | None
    run: str
    """Its path inside the sweep's folder."""
    failure: str | None


class SweepRecord(Settings):
    format_version: int = FORMAT_VERSION
    cells: list[RecordedCell]
    datasets: dict[str, str] = Field(default_factory=dict)


def read_record(folder: Path) -> SweepRecord:
    return validate_as(SweepRecord, read_versioned_json(folder / SWEEP_NAME), folder / SWEEP_NAME)


def write_sweep(
    folder: Path,
    cells: Sequence[tuple[str, str | None, str]],
    datasets: Mapping[str, str],
    failures: Mapping[str, str] | None = None,
) -> None:
    """Write `sweep.json`, given each cell's condition, panel and run. Datasets of earlier attempts stay listed."""
    earlier = read_record(folder).datasets if (folder / SWEEP_NAME).exists() else {}
    lines = [
        RecordedCell(condition=name, panel=panel, run=run, failure=(failures or {}).get(run))
        for name, panel, run in cells
    ]
    write_json(folder / SWEEP_NAME, SweepRecord(cells=lines, datasets=earlier | dict(datasets)).model_dump())
