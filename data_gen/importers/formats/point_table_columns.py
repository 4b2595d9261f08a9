"""Which column of a table of points holds what, by the names that people, ImageJ and napari give them."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from data_gen.importers.files import NUMBER, plain_key
from data_gen.importers.formats.point_table_parsing import Table
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES

# In order of preference. ImageJ's XM and YM are a centre of mass.
_COORDINATES = ["{}", "c{}", "center{}", "centre{}", "centroid{}", "{}center", "{}centre", "{}m", "pos{}", "{}pos"]
_COORDINATES += ["position{}", "{}position", "{}coord", "{}coordinate", "point{}"]
_IMAGE = ["image", "filename", "file", "imagename", "imagefile", "imagefilename", "imagepath", "filepath", "path"]
_IMAGE += ["img", "photo", "picture", "imageid"]
_LABEL = ["label", "class", "classname", "category", "species", "celltype", "type", "counter", "classid"]
_LABEL += ["labels", "classes", "categories", "labelname", "categoryname", "classlabel", "classification", "name"]
_PLANE = ("z", "slice", "frame", "t", "plane")
_TITLE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(:.*)?", re.IGNORECASE)
_SELECTION = re.compile(r".+:\d{4,}-\d{4,}.*")
"""A title, and the name that ImageJ gives a selection after its place."""


_STATISTIC = re.compile(r"(mean|average|median|sd|min|max|sum|(grand |sub)?totals?):?", re.IGNORECASE)
_ALSO_NAMES = ("sd", "min", "max")
_SUMMARIZE = ["Mean", "SD", "Min", "Max"]


@dataclass(frozen=True)
class Columns:
    x: int
    y: int
    image: int | None
    label: int | None
    split: int | None
    planes: list[int]
    """Columns that place a point in a stack or a film. One image's points must agree in them."""
    titles: bool
    """Whether the image column is ImageJ's, with titles that lack a suffix."""
    unread: tuple[str, ...]
    """The names of the other columns of text."""

    def image_in(self, row: list[str]) -> str:
        """The image that a row names. ImageJ follows its title with a colon and the name of the selection."""
        cell = "" if self.image is None else row[self.image]
        return title[1] if (title := _TITLE.fullmatch(cell)) else cell.partition(":")[0] if self.titles else cell


def is_header(cells: list[str]) -> bool:
    return _coordinates(_keys(cells)) is not None


def find_columns(table: Table) -> Columns:
    keys = _keys(table.header)
    x, y = _coordinates(keys) or (0, 0)
    if "vertexindex" in keys:
        raise UserError(f"{table.file} holds the corners of napari shapes; save a points layer instead")
    if keys[x] == "x" and "bx" not in keys and ({"width", "height"} <= set(keys) or {"w", "h"} <= set(keys)):
        raise UserError(
            f"{table.file} has a width and a height, so x and y may be the corners of boxes; "
            "if they are centres, call them cx and cy"
        )
    first_row = next(iter(table.rows.values()), [])
    titles = [at for at, cell in enumerate(first_row) if _is_bare_title(table, at, cell)]
    names = [at for at, cell in enumerate(first_row) if _TITLE.fullmatch(cell)] + titles
    image = _first(keys, _IMAGE)
    if image is None and names:
        image = names[0]
    label = _first([key if at not in names else "" for at, key in enumerate(keys)], _LABEL)
    if label is not None and keys[label] == "name" and not _names_classes(table, label):
        label = None
    for at in (x, y, image, label):
        if at is not None and keys[at] and keys.count(keys[at]) > 1:
            raise UserError(f"{table.file} has two columns called {table.header[at]}")
    planes = [at for at, key in enumerate(keys) if at not in (x, y) and (key in _PLANE or re.fullmatch(r"axis\d", key))]
    split = _first(keys, ("split", "subset", "set"))
    others = [at for at in range(len(keys)) if at not in (x, y, image, label, split, *names) and table.header[at]]
    unread = tuple(table.header[at] for at in others if any(_is_text(row[at]) for row in table.rows.values()))
    return Columns(x, y, image, label, split, planes, image in titles, unread)


def _keys(cells: Sequence[str]) -> list[str]:
    """Pixels are the only unit that is dropped, so `x (mm)` is not taken for a coordinate."""
    keys = [re.sub(r"(?<=.)(px|pixels?)$", "", plain_key(cell.replace("%", "percent"))) for cell in cells]
    return ["" if re.search(r"[(\[]\s*m\s*[)\]]", cell) else key for cell, key in zip(cells, keys, strict=True)]


def _coordinates(keys: list[str]) -> tuple[int, int] | None:
    # napari numbers the axes as NumPy does, so the last is x.
    axes = sorted(key for key in keys if re.fullmatch(r"axis\d", key))
    names = [(axes[-1], axes[-2])] if len(axes) > 1 else [(name.format("x"), name.format("y")) for name in _COORDINATES]
    return next(((keys.index(x), keys.index(y)) for x, y in names if x in keys and y in keys), None)


def _first(keys: list[str], names: Sequence[str]) -> int | None:
    return next((keys.index(name) for name in names if name in keys), None)


def _is_text(cell: str) -> bool:
    return bool(cell) and not NUMBER.fullmatch(cell.replace(",", "."))


def _is_bare_title(table: Table, column: int, cell: str) -> bool:
    """ImageJ's `Label`, after its unnamed column of row numbers, holds the image's title and never a class."""
    if table.header[column].lower() != "label" or _TITLE.fullmatch(cell):
        return False
    from_imagej = table.header[:2] == ["", "Label"] and "X" in {name[:1] for name in table.header}
    return bool(_SELECTION.fullmatch(cell)) or (from_imagej and (":" in cell or cell == table.file.stem))


def _names_classes(table: Table, column: int) -> bool:
    """A name may also be the image's, which the table is named after, or number the points: `p1`, `p2`..."""
    cells = {row[column] for row in table.rows.values()} - {""}
    numbered = [cell for cell in cells if re.search(r"\d", cell)]
    return cells != {table.file.stem} and len({re.sub(r"\d+", "", cell) for cell in numbered}) == len(numbered)


def lines_of_totals(table: Table, columns: Columns, is_image: Callable[[str], bool]) -> list[int]:
    """The word alone does not settle it, as Max may have placed the point and SD may be its class."""
    rows = table.rows
    closing = [*itertools.takewhile(lambda line: any(map(_STATISTIC.fullmatch, rows[line])), reversed(rows))][::-1]
    body = [rows[line] for line in rows.keys() - closing]
    totals: set[int] = set()
    for column in range(len(table.header)):
        lines = [line for line in closing if _STATISTIC.fullmatch(rows[line][column])]
        if [rows[line][column] for line in lines[-4:]] == _SUMMARIZE:
            totals.update(lines[-4:])
            continue
        above = {row[column] for row in body}
        others = {row[column] for row in rows.values() if not _STATISTIC.fullmatch(row[column])}
        numeric = any(others) and all(NUMBER.fullmatch(cell.replace(",", ".")) for cell in others if cell)
        for line in lines:
            row, word = rows[line], rows[line][column]
            names_image = bool(columns.image_in(row))
            placed = row[columns.x] and row[columns.y]
            if column == columns.image:
                totals.update([] if is_image(word) else [line])
            elif numeric or column in (columns.x, columns.y) or not (placed if columns.image is None else names_image):
                totals.add(line)
            elif others and word not in above and _is_in_doubt(word, names_image, any(others)):
                raise UserError(
                    f"{table.where(line)} may be a point or a row of totals, as {table.header[column]} is {word!r}; "
                    "delete the row, or move it up if it is a point"
                )
    return sorted(totals)


def _is_in_doubt(word: str, names_image: bool, among_text: bool) -> bool:
    return "total" in word.lower() if names_image else not (among_text and word.lower() in _ALSO_NAMES)
