"""Importers of labelled photos and of public sets. To add one, write its file and list it here."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from data_gen.importers.annotations import Importer
from data_gen.importers.conversion import splits_of
from data_gen.importers.files import plain_key
from data_gen.importers.formats.coco import COCO
from data_gen.importers.formats.cvat import CVAT
from data_gen.importers.formats.fsc147 import FSC147
from data_gen.importers.formats.label_studio import LABEL_STUDIO
from data_gen.importers.formats.labelme import LABELME
from data_gen.importers.formats.point_table import POINT_TABLE
from data_gen.importers.formats.voc import VOC
from data_gen.importers.formats.yolo import YOLO
from data_gen.importers.hub.countbench import COUNTBENCH
from data_gen.importers.hub.pixmo import PIXMO_COUNT, PIXMO_POINTS
from data_gen.importers.hub.public_sets import PublicSet, fetch_from_hub
from data_gen.importers.source import Skipped, Source
from data_gen.tasks.task import parse_counts
from pointing.atomic import refuse_existing
from pointing.console import warn
from pointing.dataset import Dataset, write_dataset
from pointing.errors import UserError, did_you_mean, look_up
from pointing.example import Example

IMPORTERS: dict[str, Importer | PublicSet] = {
    "coco": COCO,
    "voc": VOC,
    "yolo": YOLO,
    "labelme": LABELME,
    "cvat": CVAT,
    "label-studio": LABEL_STUDIO,
    "fsc147": FSC147,
    "csv": POINT_TABLE,
    "pixmo-count": PIXMO_COUNT,
    "pixmo-points": PIXMO_POINTS,
    "countbenchqa": COUNTBENCH,
}
_ALIASES = {"pascalvoc": "voc", "darknet": "yolo", "ultralytics": "yolo", "imagej": "csv", "napari": "csv"}


def import_dataset(
    path: str | Path,
    folder: str | Path,
    *,
    format: str | None = None,
    images: str | Path | None = None,
    labels: Sequence[str] = (),
    counts: str | Sequence[int] | None = None,
    limit: int | None = None,
    skip_missing: bool = False,
    skip_invalid: bool = False,
    workers: int = Source.workers,
    allow_private: bool = False,
    skipped: Skipped | None = None,
) -> Dataset:
    """Import the annotations at `path`, or the public set of that Hub name, keeping the source's splits.

    The options are the flags of `pointing import`. What is left out is added to `skipped`, or else warned of.
    """
    refuse_existing(Path(folder))
    if workers < 1 or (limit is not None and limit < 1):
        raise UserError("workers and limit must be 1 or more")
    wanted = None if counts is None else _read_counts(counts)
    if images is not None and not Path(images).exists():
        raise UserError(f"{images}: no such file or folder")
    name = _format_name(format) if format else None
    if not Path(path).exists():
        name = _public_set_name(str(path), name)
        path = fetch_from_hub(str(path))
    source = Source(
        Path(path),
        images=None if images is None else Path(images),
        labels=(labels,) if isinstance(labels, str) else tuple(labels),
        counts=wanted,
        limit=limit,
        skip_missing=skip_missing,
        skip_invalid=skip_invalid,
        allow_private=allow_private,
        workers=workers,
        skipped=skipped or Skipped(),
    )
    name = name or _recognise(source)
    importer = IMPORTERS[name]
    splits = importer.read(source) if isinstance(importer, PublicSet) else splits_of(importer.read(source), source)
    dataset = write_dataset(folder, _not_all_empty(splits, source), {"format": name})
    for line in source.skipped.lines() if skipped is None else ():
        warn(f"skipped {line.strip()}")
    return dataset


def _read_counts(counts: str | Sequence[int]) -> frozenset[int]:
    try:
        return frozenset(parse_counts(counts) if isinstance(counts, str | int) else counts)
    except ValueError as error:
        raise UserError(f"--counts: {error}") from None


def _format_name(given: str) -> str:
    name = ({plain_key(name): name for name in IMPORTERS} | _ALIASES).get(plain_key(given), given)
    look_up("format", name, IMPORTERS)
    return name


def _public_set_name(path: str, format: str | None) -> str:
    """The format of a Hub name. A mistyped folder looks like one too, so an unknown name needs a public `format`."""
    known = {it.hub_name.lower(): name for name, it in IMPORTERS.items() if isinstance(it, PublicSet)}
    name = format or known.get(path.lower())
    if name is None or name not in known.values() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path):
        raise UserError(f"{path}: no such file or folder{did_you_mean(path, known)}")
    return name


def _recognise(source: Source) -> str:
    """A file that cannot be parsed matters here only if nothing else is recognised."""
    names, faults = [], []
    for name, importer in IMPORTERS.items():
        try:
            names += [name] * importer.recognises(source)
        except UserError as fault:
            faults.append(fault)
    if len(names) > 1:
        raise UserError(f"{source.path} holds {' and '.join(names)} annotations; give --format, or the file you mean")
    if names:
        return names[0]
    if faults:
        raise faults[0]
    if source.path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz"):
        raise UserError(f"{source.path} is an archive; unpack it, and import the folder")
    hint = " (a table needs a header with x and y, in pixels)" if source.files(".csv", ".tsv", ".xlsx") else ""
    raise UserError(f"cannot tell the format of {source.path}{hint}; give --format, one of {', '.join(IMPORTERS)}")


def _not_all_empty(splits: Mapping[str, Iterator[Example]], source: Source) -> dict[str, Iterator[Example]]:
    """The splits from the first that has a row. If none has, the error says where the rows went."""
    rest = dict(splits)
    for name, rows in splits.items():
        if first := next(rows, None):
            return rest | {name: itertools.chain([first], rows)}
    reasons = "; ".join(line.strip() for line in source.skipped.lines())
    raise UserError(f"{source.path} leaves no rows to write" + f"; skipped {reasons}" * bool(reasons))
