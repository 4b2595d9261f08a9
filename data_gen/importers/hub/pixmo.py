"""PixMo-Count and PixMo-Points: a row is an image's address and hash, a label, a count and perhaps points.

PixMo-Count gives `{x: [...], y: [...]}` in pixels, and no points in its held-out splits. PixMo-Points gives
`[{x, y}, ...]` from 0 to 100. Both refer to the image after its EXIF rotation.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from data_gen.importers.conversion import MAX_OBJECTS_PER_IMAGE, InvalidImage, on_image
from data_gen.importers.hub.public_sets import PublicSet, batches, files_by_split, has_columns, is_text, keep, selected
from data_gen.importers.labels import tidy
from data_gen.importers.source import Source
from pointing.console import progress
from pointing.errors import UserError
from pointing.example import Example, SceneObject, Size
from pointing.images import portable_image, read_image_file

_HASH = "image_sha256"
_COLUMNS = ["image_url", _HASH, "label", "count", "points"]


def _is_pixmo(schema: pa.Schema) -> bool:
    return has_columns(schema, image_url=is_text, image_sha256=is_text, label=is_text, count=pa.types.is_integer)


def _has_point_lists(schema: pa.Schema) -> bool:
    return has_columns(schema, points=lambda kind: pa.types.is_list(kind) or pa.types.is_large_list(kind))


def fits_count(schema: pa.Schema) -> bool:
    return _is_pixmo(schema) and not _has_point_lists(schema)


def fits_points(schema: pa.Schema) -> bool:
    return _is_pixmo(schema) and _has_point_lists(schema)


def read(source: Source, *, percent: bool) -> dict[str, Iterator[Example]]:
    from data_gen.importers.hub.download import default_cache, download_images  # Its HTTP library is slow to import.

    name, fits = ("pixmo-points", fits_points) if percent else ("pixmo-count", fits_count)
    tables, held_out = {}, pa.array([], pa.string())
    for split, files in files_by_split(source, fits, f"a table of {name}", "train").items():
        tables[split] = _select(files, held_out, source)
        if split != "train":
            # Of every row, not only those selected: two imports with different filters must agree on the sides.
            hashes = [
                pc.utf8_lower(batch[_HASH]).cast(pa.string()).combine_chunks() for batch in batches(files, [_HASH])
            ]
            held_out = pc.unique(pa.concat_arrays([held_out, *hashes]))
    urls: dict[str, list[str]] = {}
    for table in itertools.chain(*tables.values()):
        for sha256, url in zip(table[_HASH].to_pylist(), table["image_url"].to_pylist(), strict=True):
            if url not in urls.setdefault(sha256, []):
                urls[sha256].append(url)
    cache = source.images or default_cache()
    lost = download_images(urls, cache, source.workers, source.allow_private)
    for sha256, reason in lost.items():
        source.skipped.add(f"images: {reason}", urls[sha256][0])
    return {
        split: _examples(f"{name}/{split}", tables[split], cache, lost, percent, source) for split in reversed(tables)
    }


PIXMO_COUNT = PublicSet("allenai/pixmo-count", fits_count, partial(read, percent=False))
PIXMO_POINTS = PublicSet("allenai/pixmo-points", fits_points, partial(read, percent=True))


def _select(files: list[Path], held_out: pa.Array, source: Source) -> list[pa.Table]:
    """Rows stay in Arrow until their images are there, since millions of them would not fit as Python objects."""
    tables, taken = [], 0
    for table in batches(files, _COLUMNS):
        table = table.set_column(table.schema.get_field_index(_HASH), _HASH, pc.utf8_lower(table[_HASH]))
        # The hash becomes the name of a file.
        whole = pc.match_substring_regex(table[_HASH], "^[0-9a-f]{64}$")
        for condition in (
            pc.is_valid(table["image_url"]),
            pc.match_substring_regex(table["label"], r"\S"),
            pc.greater_equal(table["count"], 0),
        ):
            whole = pc.and_(whole, condition)
        table = keep(table, whole, "no address, hash, label or count", source)
        unshared = pc.invert(pc.is_in(table[_HASH], held_out))
        table = selected(keep(table, unshared, "their image is in a held-out split", source), source, taken)
        taken += len(table)
        tables += [table] * bool(len(table))
    return tables


def _examples(
    prefix: str, tables: list[pa.Table], cache: Path, lost: dict[str, str], percent: bool, source: Source
) -> Iterator[Example]:
    if not tables:
        return
    # An image's rows go together, so that it is decoded and stored once.
    table = pa.concat_tables(tables, promote_options="permissive").sort_by(_HASH)
    rows = (row for batch in table.to_batches(1000) for row in batch.to_pylist())
    for sha256, group in itertools.groupby(progress(rows, prefix, total=len(table), unit="rows"), lambda it: it[_HASH]):
        if sha256 in lost:
            source.skipped.add("rows: their image was lost", count=len(list(group)))
            continue
        try:
            data, size = portable_image(read_image_file(cache / sha256), cache / sha256)
        except UserError as error:
            source.skipped.add("rows: their image is unreadable, or over a limit", error, len(list(group)))
            continue
        for row in group:
            name, label = f"{prefix}/{row['row']}", tidy(row["label"])
            try:
                objects = _objects(row, label, size, percent, name)
            except InvalidImage as error:
                source.skipped.add(f"rows: {error.reason}", error)
            else:
                yield Example(name, sha256, data, *size, "counting", label, row["count"], objects)


def _objects(row: dict[str, Any], label: str, size: Size, percent: bool, where: str) -> tuple[SceneObject, ...] | None:
    given, count = row.get("points"), row["count"]
    xs: list[Any]
    ys: list[Any]
    if percent:
        xs, ys = ([(point or {}).get(axis) for point in given or ()] for axis in "xy")
    else:
        xs, ys = ((given or {}).get(axis) or [] for axis in "xy")
    if count > MAX_OBJECTS_PER_IMAGE:
        raise InvalidImage(f"over the limit of {MAX_OBJECTS_PER_IMAGE:,} objects", where)
    if count and not xs and not ys:
        return None
    if not count == len(xs) == len(ys) or None in xs + ys:
        raise InvalidImage("the count and the points disagree", where)
    across, down = (size[0] / 100, size[1] / 100) if percent else (1.0, 1.0)
    return tuple(on_image(SceneObject(x * across, y * down, label), size, where) for x, y in zip(xs, ys, strict=True))
