"""Tables of points in pixels: plain CSV, ImageJ's results and napari's points layers.

A table either has a column of image names, or describes the one image that it is named after.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import UNLABELLED, Importer, LabelledImage, Missing
from data_gen.importers.finder import ImageFinder, stem_of
from data_gen.importers.point_columns import Columns, find_columns, image_in, is_header
from data_gen.importers.source import Source
from data_gen.importers.splits import file_split, folder_split, stated_split
from data_gen.importers.tables import Table, read_numbers, read_table
from data_gen.importers.values import NUMBER
from pointing.errors import UserError
from pointing.example import SceneObject

_SUFFIXES = (".csv", ".tsv")
_STATISTIC = re.compile(r"(mean|average|median|sd|min|max|sum|(grand |sub)?totals?):?", re.IGNORECASE)


def recognises(source: Source) -> bool:
    return any(map(_read, source.sample(*_SUFFIXES)))


def read(source: Source) -> list[LabelledImage]:
    finder = ImageFinder(source)
    kind = "a table with a header that names the columns x and y, in pixels"
    tables = [table for _, table in source.documents(source.candidates(*_SUFFIXES), _read, bool, kind) if table]
    labelled = [image for table in tables for image in _read_images(table, finder, source)]
    labels = {item.label for image in labelled for item in image.objects}
    if len(labels) == 1 and NUMBER.fullmatch(labels.pop()):
        # The number of ImageJ's only counter names nothing.
        labelled = [_relabelled(image, UNLABELLED) for image in labelled]
    if source.images and source.images.is_file() and len(tables) == len(labelled) > 1:
        return [_as_layers(labelled, tables)]
    return labelled


POINT_TABLE = Importer(recognises, read)


def _read(file: Path) -> Table | None:
    return read_table(file, is_header)


def _read_images(table: Table, finder: ImageFinder, source: Source) -> list[LabelledImage]:
    columns, lines = find_columns(table), list(table.rows)
    # ImageJ's Summarize, or a spreadsheet's totals, end a table with rows that look like points.
    while lines and any(map(_STATISTIC.fullmatch, table.rows[lines[-1]])):
        source.skipped.add("table rows: a total or a statistic", table.where(lines.pop()))
    # A row that names an image and no point says that the image is empty.
    placed = [n for n in lines if columns.image is None or table.rows[n][columns.x] or table.rows[n][columns.y]]
    points = dict(zip(placed, read_numbers(table, placed, (columns.x, columns.y)), strict=True))
    groups: dict[tuple[Path | Missing, str | None], list[int]] = defaultdict(list)
    if columns.image is None:
        one = source.images.resolve() if source.images and source.images.is_file() else None
        split = folder_split(table.file, source.folder)
        groups[one or finder.find(table.file, table.file.stem, split=split), split] = lines
    else:
        found: dict[tuple[str, str | None], Path | Missing] = {}
        default = file_split(table.file, source.folder)
        for line in lines:
            row = table.rows[line]
            name = image_in(row[columns.image])
            if not name:
                raise UserError(f"{table.where(line)} names no image")
            split = default if columns.split is None else stated_split(row[columns.split])
            if (name, split) not in found:
                found[name, split] = finder.find(table.file, name, split=split)
            groups[found[name, split], split].append(line)
    return [
        LabelledImage(
            stem_of(file.name),
            file,
            table.file if columns.image is None else table.where(group[0]),
            _objects(table, columns, {line: points[line] for line in group if line in points}),
            split,
        )
        for (file, split), group in groups.items()
    ]


def _objects(table: Table, columns: Columns, points: dict[int, list[float]]) -> tuple[SceneObject, ...]:
    for column in columns.planes:
        planes = list(dict.fromkeys(re.sub(r"[.,]0*$", "", table.rows[line][column]) for line in points))
        if len(planes) > 1:
            raise UserError(
                f"{table.file}: the points of one image lie in {len(planes)} planes, as {table.header[column]} is "
                f"{planes[0]!r} and {planes[1]!r}; give each plane its own image, or delete the column to flatten them"
            )
    objects: list[SceneObject] = []
    for line, (x, y) in points.items():
        label = UNLABELLED if columns.label is None else table.rows[line][columns.label]
        if not label and objects and objects[-1].label:
            raise UserError(f"{table.where(line)} has no label, though others have one")
        objects.append(SceneObject(x, y, label))
    return tuple(objects)


def _relabelled(image: LabelledImage, label: str) -> LabelledImage:
    return replace(image, objects=tuple(replace(item, label=label) for item in image.objects))


def _as_layers(labelled: list[LabelledImage], tables: list[Table]) -> LabelledImage:
    """Several tables of one image, as napari saves its layers. A table with no labels lends its name to its points."""
    objects = [
        replace(item, label=item.label or table.file.stem)
        for image, table in zip(labelled, tables, strict=True)
        for item in image.objects
    ]
    if len({image.file for image in labelled}) > 1:
        raise UserError(f"the tables in {tables[0].file.parent} name several images, so --images should be a folder")
    return replace(labelled[0], objects=tuple(objects))
