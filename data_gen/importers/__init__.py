"""Importers for annotated images and public datasets.

To add an importer, write a module in `formats/` or `hub/` and register it in `IMPORTERS`.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from data_gen.importers.annotations import Importer
from data_gen.importers.conversion import MAX_OBJECTS_PER_IMAGE, convert_to_examples
from data_gen.importers.coordinate_frames import ORIENTATIONS
from data_gen.importers.files import normalize_key
from data_gen.importers.formats.cell_counter import CELL_COUNTER
from data_gen.importers.formats.coco import COCO
from data_gen.importers.formats.cvat import CVAT
from data_gen.importers.formats.dotdotgoose import DOTDOTGOOSE
from data_gen.importers.formats.fsc147 import FSC147
from data_gen.importers.formats.headerless import COLUMNS_HINT, HEADERLESS, first_numeric_line
from data_gen.importers.formats.imagej import IMAGEJ
from data_gen.importers.formats.json_lines import JSON_LINES
from data_gen.importers.formats.label_studio import LABEL_STUDIO
from data_gen.importers.formats.labelme import LABELME
from data_gen.importers.formats.masks import MASK_VALUES, MASKS
from data_gen.importers.formats.point_table import COUNT_TABLE, OTHER_TABLE, POINT_TABLE
from data_gen.importers.formats.qupath import QUPATH
from data_gen.importers.formats.shanghaitech import SHANGHAITECH
from data_gen.importers.formats.via import VIA
from data_gen.importers.formats.voc import VOC
from data_gen.importers.formats.xy_text import XY_TEXT
from data_gen.importers.formats.yolo import YOLO
from data_gen.importers.hub.countbench import COUNTBENCH
from data_gen.importers.hub.pixmo import PIXMO_COUNT, PIXMO_POINTS
from data_gen.importers.hub.public_sets import PublicSet, fetch_from_hub
from data_gen.importers.image_selection import KEEP_OR_SKIP
from data_gen.importers.source import ImportSource, SkipReport
from data_gen.tasks.task import parse_counts
from pointing.atomic import refuse_existing
from pointing.console import warn
from pointing.dataset import Dataset, write_dataset
from pointing.errors import UserError, did_you_mean, look_up
from pointing.example import Example
from pointing.images import ImageReader
from pointing.images.bands import parse_bands

IMPORTERS: dict[str, Importer | PublicSet] = {
    "coco": COCO,
    "voc": VOC,
    "yolo": YOLO,
    "labelme": LABELME,
    "cvat": CVAT,
    "label-studio": LABEL_STUDIO,
    "fsc147": FSC147,
    "csv": POINT_TABLE,
    "table": OTHER_TABLE,
    "masks": MASKS,
    "cell-counter": CELL_COUNTER,
    "imagej": IMAGEJ,
    "shanghaitech": SHANGHAITECH,
    "xy": XY_TEXT,
    "jsonl": JSON_LINES,
    "qupath": QUPATH,
    "via": VIA,
    "dotdotgoose": DOTDOTGOOSE,
    "counts": COUNT_TABLE,
    "headerless": HEADERLESS,
    "pixmo-count": PIXMO_COUNT,
    "pixmo-points": PIXMO_POINTS,
    "countbenchqa": COUNTBENCH,
}
_ALIASES = {
    "pascalvoc": "voc",
    "darknet": "yolo",
    "ultralytics": "yolo",
    "napari": "csv",
    "boxes": "table",
    "mask": "masks",
    "mat": "shanghaitech",
    "jsonlines": "jsonl",
    "geojson": "qupath",
    "via2": "via",
}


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
    workers: int = ImportSource.workers,
    allow_private: bool = False,
    skipped: SkipReport | None = None,
    bands: str | Sequence[int] | None = None,
    pixel_size: float | None = None,
    orientation: str | None = None,
    mask_values: str | None = None,
    columns: str | Sequence[str] = (),
    predictions: str | None = None,
    empty_images: str | None = None,
    keep_repeats: bool = False,
) -> Dataset:
    """Import annotated images or a public dataset, keeping the splits of the source.

    The options correspond to the flags of `pointing import`.

    Args:
        path: An annotation file or folder, or the Hub name of a public dataset such as `allenai/pixmo-count`.
        folder: Output folder, which must be new.
        format: The annotation format, such as `coco` or `yolo`. If None, it is detected from `path`.
        images: The location of the images, if they are not with the annotations. For PixMo, the download folder.
        labels: Keep only these labels. If the source has no labels, the one name to give its objects.
        counts: Keep only examples with these counts, given as a sequence or as a string such as `"11-15"`.
        limit: Keep only the first `limit` examples of each split.
        skip_missing: Skip images that cannot be found, instead of raising an error.
        skip_invalid: Skip images that are unreadable or inconsistent with their annotations.
        workers: Number of concurrent downloads.
        allow_private: Also download from private and loopback addresses.
        skipped: A report that collects everything that is skipped. If None, warnings are printed instead.
        bands: The bands of a TIFF to keep as red, green and blue, or one to keep as grey, counted from 1.
        pixel_size: The side of a pixel in the unit of the coordinates, such as 0.5 for microns. 1 means pixels.
        orientation: For photos with an EXIF orientation, whether coordinates are of the `upright` or `stored` pixels.
        mask_values: Whether the values of masks number `instances` or `classes`. If None, it is inferred.
        columns: The names of the columns of files with no header, as a sequence or a string such as `"image,x,y"`.
        predictions: Whether to `keep` or `skip` images whose objects are a model's unreviewed predictions.
        empty_images: Whether to `keep` images that may be unlabelled as counts of zero, or to `skip` them.
        keep_repeats: Count an object that is listed twice as two, as a benchmark's published counts do.

    Returns:
        The written dataset.

    Example:
        >>> dataset = import_dataset("BCCD", "data/cells", labels=["RBC"])
        >>> example = next(dataset.examples("train"))
    """
    refuse_existing(Path(folder))
    if workers < 1 or (limit is not None and limit < 1):
        raise UserError("workers and limit must be 1 or more")
    if pixel_size is not None and not 0 < pixel_size < math.inf:
        raise UserError(f"pixel_size must be a number above 0, not {pixel_size}")
    for option, value, choices in (
        ("orientation", orientation, ORIENTATIONS),
        ("mask_values", mask_values, MASK_VALUES),
        ("predictions", predictions, KEEP_OR_SKIP),
        ("empty_images", empty_images, KEEP_OR_SKIP),
    ):
        if value not in (None, *choices):
            raise UserError(f"{option} must be {' or '.join(choices)}, not {value!r}")
    reader = ImageReader(parse_bands(bands))
    count_filter = None if counts is None else _parse_count_filter(counts)
    if images is not None and not Path(images).exists():
        raise UserError(f"{images}: no such file or folder")
    name = _resolve_format_name(format) if format else None
    if columns:
        if name not in (None, "headerless", "csv", "table", "xy", "counts"):
            raise UserError(f"--columns is for tables and text files, so it does not go with --format {name}")
        name = "headerless"
        columns = re.split(r"\s*[,;]\s*|\s+", columns.strip()) if isinstance(columns, str) else columns
    if not Path(path).exists():
        name = _hub_dataset_format(str(path), name)
        path = fetch_from_hub(str(path))
    source = ImportSource(
        Path(path),
        images=None if images is None else Path(images),
        labels=(labels,) if isinstance(labels, str) else tuple(labels),
        counts=count_filter,
        limit=limit,
        skip_missing=skip_missing,
        skip_invalid=skip_invalid,
        allow_private=allow_private,
        workers=workers,
        pixel_size=pixel_size,
        orientation=orientation,
        mask_values=mask_values,
        columns=tuple(columns),
        predictions=predictions,
        empty_images=empty_images,
        keep_repeats=keep_repeats,
        reader=reader,
        skipped=skipped or SkipReport(),
    )
    name = name or _detect_format(source)
    importer = IMPORTERS[name]
    if isinstance(importer, PublicSet):
        splits = importer.read(source)
    else:
        splits = convert_to_examples(importer.read(source), source)
    record = {"format": name} | ({"bands": list(reader.bands)} if reader.bands else {})
    dataset = write_dataset(folder, _require_examples(splits, source), record)
    if skipped is None:
        for line in source.skipped.lines():
            warn(f"skipped {line.strip()}")
    return dataset


def _parse_count_filter(counts: str | Sequence[int]) -> frozenset[int]:
    try:
        return frozenset(parse_counts(counts, MAX_OBJECTS_PER_IMAGE) if isinstance(counts, str | int) else counts)
    except ValueError as error:
        raise UserError(f"--counts: {error}") from None


def _resolve_format_name(given: str) -> str:
    names_by_key = {normalize_key(name): name for name in IMPORTERS} | _ALIASES
    name = names_by_key.get(normalize_key(given), given)
    look_up("format", name, IMPORTERS)
    return name


def _hub_dataset_format(path: str, format: str | None) -> str:
    """Return the format of the Hub dataset called `path`.

    A mistyped folder also looks like a Hub name, so an unknown name is accepted only with the `format` of a public
    dataset.
    """
    known = {importer.hub_name.lower(): name for name, importer in IMPORTERS.items() if isinstance(importer, PublicSet)}
    name = format or known.get(path.lower())
    if name is None or name not in known.values() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path):
        raise UserError(f"{path}: no such file or folder{did_you_mean(path, known)}")
    return name


def _detect_format(source: ImportSource) -> str:
    """Detect the annotation format. A parse error is raised only if no importer recognises the source."""
    names: list[str] = []
    errors = []
    for fallback in range(3):
        for name, importer in () if names else IMPORTERS.items():
            try:
                if getattr(importer, "fallback", 0) == fallback and importer.recognises(source):
                    names.append(name)
            except UserError as error:
                errors.append(error)
    if len(names) > 1:
        raise UserError(f"{source.path} holds {' and '.join(names)} annotations; give --format, or the file you mean")
    if names:
        return names[0]
    if errors:
        raise errors[0]
    if source.path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz"):
        raise UserError(f"{source.path} is an archive; unpack it, and import the folder")
    if line := first_numeric_line(source):
        raise UserError(
            f"cannot tell the format of {source.path}: {line}. A table needs a header with x and y, in pixels, or with "
            f"a box or a count. Otherwise, {COLUMNS_HINT}"
        )
    hint = (
        " (a table needs a header with x and y, in pixels, or with a box or a count; --columns gives it one)"
        if source.files(".csv", ".tsv", ".xlsx")
        else ""
    )
    raise UserError(f"cannot tell the format of {source.path}{hint}; give --format, one of {', '.join(IMPORTERS)}")


def _require_examples(splits: Mapping[str, Iterator[Example]], source: ImportSource) -> dict[str, Iterator[Example]]:
    """Return `splits` if any of them has an example. Otherwise, raise an error that lists what was skipped."""
    for name, examples in splits.items():
        if first := next(examples, None):
            return {**splits, name: itertools.chain([first], examples)}
    reasons = "; ".join(line.strip() for line in source.skipped.lines())
    details = f"; skipped {reasons}" if reasons else ""
    raise UserError(f"{source.path} leaves no rows to write{details}")
