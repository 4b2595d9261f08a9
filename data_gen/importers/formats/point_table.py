"""Tables of points in pixels: plain CSV, ImageJ's results and napari's points layers.

A table either has a column of image names, or describes the one image that it is named after.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from data_gen.importers.annotations import UNLABELLED, Importer, LabelledImage, Missing
from data_gen.importers.files import NUMBER
from data_gen.importers.formats.point_table_columns import Columns, find_columns, is_header, lines_of_totals
from data_gen.importers.formats.point_table_parsing import Table, read_numbers, read_table
from data_gen.importers.image_finder import ImageFinder, stem_of
from data_gen.importers.source import Source
from data_gen.importers.splits import file_split, folder_split, stated_split
from pointing.errors import UserError
from pointing.example import SceneObject

_SUFFIXES = (".csv", ".tsv")


def recognises(source: Source) -> bool:
    return any(map(_read, source.sample(*_SUFFIXES)))


def read(source: Source) -> list[LabelledImage]:
    kind = "a table with a header that names the columns x and y, in pixels"
    tables = [table for _, table in source.documents(source.candidates(*_SUFFIXES), _read, bool, kind) if table]
    parsed = [(table, find_columns(table)) for table in tables]
    finder = ImageFinder(source, [(table.file, name) for table, columns in parsed for name in _names(table, columns)])
    labelled = [image for table, columns in parsed for image in _read_images(table, columns, finder, source)]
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


def _names(table: Table, columns: Columns) -> set[str]:
    return {table.file.stem} if columns.image is None else set(map(columns.image_in, table.rows.values()))


def _read_images(table: Table, columns: Columns, finder: ImageFinder, source: Source) -> list[LabelledImage]:
    totals = lines_of_totals(table, columns, lambda name: isinstance(finder.find(table.file, name), Path))
    for line in totals:
        source.skipped.add("table rows: a total or a statistic", table.where(line))
    lines = sorted(table.rows.keys() - totals)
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
        # A title is that of ImageJ's window, which need not be the name that the image was saved under.
        own = [table.file.stem] * (columns.titles and len({columns.image_in(table.rows[n]) for n in lines}) == 1)
        for line in lines:
            row = table.rows[line]
            name = columns.image_in(row)
            if not name:
                raise UserError(f"{table.where(line)} names no image")
            split = default if columns.split is None else stated_split(row[columns.split])
            if (name, split) not in found:
                found[name, split] = finder.find(table.file, name, *own, split=split)
            groups[found[name, split], split].append(line)
    return [
        LabelledImage(
            stem_of(file.name),
            file,
            table.file if columns.image is None else table.where(group[0]),
            _objects(table, columns, {line: points[line] for line in group if line in points}),
            split,
            unread=columns.unread,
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
