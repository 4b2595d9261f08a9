"""Interpreting a table of points: the role of each column, and which rows are summary statistics.

Columns are recognised by common names, including those that ImageJ and napari use.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from data_gen.importers.annotations import CALIBRATED, PIXELS, UNCLASSIFIED, UNLABELLED, UNSTATED
from data_gen.importers.files import NUMBER, normalize_key
from data_gen.importers.formats.point_table_parsing import Table
from pointing.errors import UserError
from pointing.images import IMAGE_SUFFIXES
from pointing.images.tiff import normalize_unit

# Header names, in order of preference. ImageJ's XM and YM are the centre of mass.
# fmt: off
_COORDINATE_HEADERS = (
    "{}", "c{}", "center{}", "centre{}", "centroid{}", "{}center", "{}centre", "{}m", "pos{}", "{}pos",
    "position{}", "{}position", "{}coord", "{}coordinate", "point{}",
)
_CORNER_HEADERS = (
    "xmin ymin xmax ymax", "minx miny maxx maxy", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom",
    "xtl ytl xbr ybr", "bbox1 bbox0 bbox3 bbox2",
)
_CORNER_AND_SIZE_HEADERS = (
    "bx by width height", "left top width height", "xmin ymin width height", "xmin ymin w h",
    "bboxx bboxy bboxwidth bboxheight", "bboxx bboxy bboxw bboxh",
)
IMAGE_HEADERS = (
    "image", "filename", "file", "imagename", "imagefile", "imagefilename", "imagepath", "filepath", "path",
    "img", "photo", "picture", "imageid",
)
LABEL_HEADERS = (
    "label", "class", "classname", "category", "species", "celltype", "type", "counter", "classid",
    "labels", "classes", "categories", "labelname", "categoryname", "classlabel", "classification", "name",
)
# fmt: on
SPLIT_HEADERS = ("split", "subset", "set")
_PLANE_HEADERS = ("z", "slice", "frame", "t", "plane")
_AXIS = re.compile(r"(axis|centroid)\d")
_TITLE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(:.*| - .*)?", re.IGNORECASE)
_SELECTION = re.compile(r".+:\d{4,}-\d{4,}.*")
"""Matches a window title followed by the position-based name that ImageJ gives a selection."""

_UNIT = re.compile(r"(.*?[xy])[\s_(\[]+([num\u00b5\u03bc]m|microns?)[)\]]?", re.IGNORECASE)
_COUNT_HEADERS = ("count", "counts", "n")
_HAND_COUNT_HEADERS = ("count", "counts", "handcount", "manualcount", "truecount", "gtcount", "total", "n")
_IMAGE_SIZE_HEADERS = ("imagewidth imageheight", "imgwidth imgheight", "imagew imageh", "imgw imgh")
_IGNORE_HEADERS = {"ignore": "1|true|yes", "iscrowd": "1|true|yes", "isgroupof": "1|true|yes", "counted": "0|false|no"}
"""Columns that mark a region whose objects were not counted, with the values that do so."""
_OTHER_NUMBER_HEADERS = re.compile(
    r"|.*(index|number|width|height|area|mean|min|max|radius|diameter|size|score|year)|no|nr|[a-z]|ch|channel|axis\d"
    r"|(image|img|photo|frame|object|obj|point|track|cell|class|category|label|sample|survey|user)?id"
)
_ID_HEADER = re.compile(r".*([\W_](?i:id)|[a-z]I[Dd])")
"""Matches `plot_id` and `PlotID`, but not `aphid`."""
_WHOLE_NUMBER = re.compile(r"\d+([.,]0+)?")
_REGION_HEADERS = ("area", "bbox0", "centroid0", "centroidx")
_STATISTIC = re.compile(r"(mean|average|median|sd|min|max|sum|(grand |sub)?totals?):?", re.IGNORECASE)
_STATISTICS_THAT_ARE_NAMES = ("sd", "min", "max")
_IMAGEJ_SUMMARY = ["Mean", "SD", "Min", "Max"]


@dataclass(frozen=True)
class Columns:
    """The index of the column for each role, or None if the table has no such column."""

    x: int
    y: int
    image: int | None
    label: int | None
    split: int | None
    planes: list[int]
    """Columns that locate a point in an image stack or video. They must be constant within an image."""
    has_bare_titles: bool
    """Whether the image column contains ImageJ window titles without a file suffix."""
    unread_columns: tuple[str, ...]
    """The names of the remaining text columns."""
    unit: str
    box: tuple[int, ...]
    """For a table of boxes, the two columns that go with the corner `x` and `y`. Empty for a table of points."""
    box_has_size: bool
    """Whether those are a width and a height, and not the opposite corner."""
    blank_label: str
    """The label of a row whose label is blank."""
    image_size: tuple[int, ...]
    """The columns of the image's width and height, if the table declares them."""
    ignore: dict[int, str]
    """The columns of `_IGNORE_HEADERS`, with their patterns."""

    def is_ignored(self, row: list[str]) -> bool:
        return any(re.fullmatch(rf"(?i)({values})([.,]0+)?", row[column]) for column, values in self.ignore.items())

    def image_name(self, row: list[str]) -> str:
        """Return the image name in `row`, without the colon and selection name that ImageJ appends to a title."""
        cell = "" if self.image is None else row[self.image]
        if title := _TITLE.fullmatch(cell):
            return title[1]
        return cell.partition(":")[0] if self.has_bare_titles else cell


def is_header(cells: list[str]) -> bool:
    return _find_coordinate_columns(_normalize_header(cells)) is not None


def is_any_header(cells: list[str]) -> bool:
    """Return whether the cells name points in pixels, points in a unit of length, or boxes."""
    return is_header(cells) or is_header(_without_units(cells)[0]) or _find_box(_normalize_header(cells)) is not None


def coordinate_columns(cells: list[str]) -> Sequence[int]:
    """Return the columns of the point, or else of the box, that the cells name."""
    keys = _normalize_header(cells if is_header(cells) else _without_units(cells)[0])
    return _find_coordinate_columns(keys) or (_find_box(keys) or [()])[0]


def count_columns(cells: list[str]) -> list[int | None]:
    """Return the columns of the image, the count, the label and the split in a table of counts."""
    keys = _normalize_header(cells)
    return [_find_column(keys, names) for names in (IMAGE_HEADERS, _HAND_COUNT_HEADERS, LABEL_HEADERS, SPLIT_HEADERS)]


def is_count_header(cells: list[str]) -> bool:
    return None not in count_columns(cells)[:2] and not is_any_header(cells)


def find_columns(table: Table) -> Columns:
    header, units = (table.header, {}) if is_header(table.header) else _without_units(table.header)
    keys = _normalize_header(header)
    point = _find_coordinate_columns(keys)
    (x, y, *box), box_has_size = (point, False) if point else _find_box(keys) or ((0, 0), False)
    if "vertexindex" in keys:
        raise UserError(f"{table.file} holds the corners of napari shapes; save a points layer instead")
    first_row = next(iter(table.rows.values()), [])
    title_columns = [column for column, cell in enumerate(first_row) if _is_bare_title(table, column, cell)]
    name_columns = [column for column, cell in enumerate(first_row) if _TITLE.fullmatch(cell)] + title_columns
    image = _find_column(keys, IMAGE_HEADERS)
    if image is None and name_columns:
        image = name_columns[0]
    image_size = _find_image_size(table, keys, image, (x, y, *box))
    other_keys = {key for column, key in enumerate(keys) if column not in image_size}
    if keys[x] == "x" and "bx" not in keys and ({"width", "height"} <= other_keys or {"w", "h"} <= other_keys):
        raise UserError(
            f"{table.file} has a width and a height, so x and y may be the corners of boxes; "
            "call them left and top if so, or cx and cy if they are centres, in the file or with --columns"
        )
    label = _find_column([key if column not in name_columns else "" for column, key in enumerate(keys)], LABEL_HEADERS)
    if label is not None and keys[label] == "name" and not _contains_class_names(table, label):
        label = None
    if label is not None and _numbers_regions(table, keys, label, image):
        keys[label] = "id"
        label = _find_column(keys, [name for name in LABEL_HEADERS if name != "name"])
    _refuse_point_groups(table, keys)
    for column in (x, y, image, label):
        if column is not None and keys[column] and keys.count(keys[column]) > 1:
            raise UserError(f"{table.file} has two columns called {table.header[column]}")
    planes = [
        column
        for column, key in enumerate(keys)
        if column not in (x, y) and (key in _PLANE_HEADERS or _AXIS.fullmatch(key))
    ]
    split = _find_column(keys, SPLIT_HEADERS)
    other_columns = [
        column
        for column in range(len(keys))
        if column not in (x, y, *box, *image_size, image, label, split, *name_columns) and table.header[column]
    ]
    unread_columns = tuple(
        table.header[column] for column in other_columns if any(_is_text(row[column]) for row in table.rows.values())
    )
    if units.get(x) != units.get(y):
        raise UserError(f"{table.file}: {table.header[x]} and {table.header[y]} have different units")
    unit = units.get(x) or _implied_unit(table.header, x)
    if image is not None and not box:
        _refuse_counts(table, keys, image, [column for column in other_columns if column not in planes], label)
    is_from_qupath = keys[x] == "centroidx" and "parent" in keys
    return Columns(
        x,
        y,
        image,
        label,
        split,
        planes,
        has_bare_titles=image in title_columns,
        unread_columns=unread_columns,
        unit=unit,
        box=tuple(box),
        box_has_size=box_has_size,
        blank_label=UNCLASSIFIED if is_from_qupath else UNLABELLED,
        image_size=image_size,
        ignore={keys.index(key): values for key, values in _IGNORE_HEADERS.items() if key in keys},
    )


def _find_image_size(table: Table, keys: list[str], image: int | None, place: tuple[int, ...]) -> tuple[int, ...]:
    """A plain `width` and `height` are the image's if they are the same in all its rows, and are not the objects'."""
    for names in _IMAGE_SIZE_HEADERS:
        if set(names.split()) <= set(keys):
            return tuple(map(keys.index, names.split()))
    names = next((names for names in ("width height", "w h") if set(names.split()) <= set(keys)), "")
    size = tuple(map(keys.index, names.split()))
    if not size or size[0] in place or "bx" in keys:
        return ()
    rows = [row for row in table.rows.values() if all(row[c] and not _is_text(row[c]) for c in (*size, *place))]
    values = [[float(row[column].replace(",", ".")) for column in (*size, *place)] for row in rows]
    images = {None if image is None else row[image] for row in rows}
    if len({(None if image is None else row[image], row[size[0]], row[size[1]]) for row in rows}) > len(images):
        return ()
    if len(place) == 4:
        is_of_box = all(abs(x1 - x0 - w) <= 1 and abs(y1 - y0 - h) <= 1 for w, h, x0, y0, x1, y1 in values)
        return () if is_of_box else size
    return (
        size if len(rows) > len(images) and sum(x <= w and y <= h for w, h, x, y in values) > 0.75 * len(rows) else ()
    )


def _numbers_regions(table: Table, keys: list[str], label: int, image: int | None) -> bool:
    """Return whether `label` gives each region of a mask its own number, as scikit-image and MorphoLibJ do."""
    cells = [(None if image is None else row[image], row[label]) for row in table.rows.values()]
    is_of_regions = keys[label] == "label" and not set(keys).isdisjoint(_REGION_HEADERS)
    return is_of_regions and all(cell.isdecimal() and int(cell) for _, cell in cells) and len(set(cells)) == len(cells)


def _refuse_point_groups(table: Table, keys: list[str]) -> None:
    if "numpoints" in keys:
        for line, row in table.rows.items():
            if not re.fullmatch(r"|nan|1([.,]0+)?", cell := row[keys.index("numpoints")], re.IGNORECASE):
                raise UserError(
                    f"{table.where(line)} is the centre of {cell} points; export them from QuPath as GeoJSON"
                )


def _without_units(cells: Sequence[str]) -> tuple[list[str], dict[int, str]]:
    """Return the names without a unit of length, and the unit of each column that had one."""
    matches = [_UNIT.fullmatch(cell) for cell in cells]
    names = [match[1] if match else cell for match, cell in zip(matches, cells, strict=True)]
    return names, {column: normalize_unit(match[2]) for column, match in enumerate(matches) if match}


def _implied_unit(header: list[str], x: int) -> str:
    if re.search(r"px|pixel|axis|centroid-\d", header[x], re.IGNORECASE):
        return PIXELS
    keys = list(map(normalize_key, header))
    # ImageJ's first column has no name. Nor has pandas' index, so in lower case that is not enough.
    signs = not header[0], "area" in keys, "mean" in keys
    is_from_imagej = keys[x] in ("x", "xm", "bx") and (any if header[x].isupper() else all)(signs)
    return CALIBRATED if is_from_imagej else UNSTATED


def _find_box(keys: list[str]) -> tuple[Sequence[int], bool] | None:
    for names in (*_CORNER_HEADERS, *_CORNER_AND_SIZE_HEADERS):
        if set(names.split()) <= set(keys):
            return list(map(keys.index, names.split())), names in _CORNER_AND_SIZE_HEADERS
    return None


def _refuse_counts(table: Table, keys: list[str], image: int, others: list[int], label: int | None) -> None:
    """Refuse a table with a row of counts for each image, whose x and y say where the photo was taken."""
    rows = list(table.rows.values())
    if len({(row[image], None if label is None else row[label]) for row in rows}) < len(rows):
        return
    counts = [column for column in others if _may_hold_counts(table, keys, column)]
    if label is not None:
        counts = [column for column in counts if keys[column] in _COUNT_HEADERS]
    if counts and (len(rows) > 1 or {"surveyid", *_COUNT_HEADERS} & set(keys)):
        names = ", ".join(table.header[column] for column in counts[:5])
        raise UserError(
            f"{table.file} has one row for each image and seems to hold counts ({names}), not points. Import the "
            "points instead, such as DotDotGoose's .pnt file, or a table of image, label and count with no x and y; "
            "or, if each row is one object, delete those columns"
        )


def _may_hold_counts(table: Table, keys: list[str], column: int) -> bool:
    cells = [row[column] for row in table.rows.values() if row[column]]
    if not cells or not all(map(_WHOLE_NUMBER.fullmatch, cells)):
        return False
    if keys[column] == "n":
        is_row_number = any(cells == [str(start + index) for index in range(len(cells))] for start in (0, 1))
        return not is_row_number
    # DotDotGoose's table has only counts beside its survey id, whatever the classes are called.
    if "surveyid" in keys:
        return keys[column] != "surveyid"
    return not (_OTHER_NUMBER_HEADERS.fullmatch(keys[column]) or _ID_HEADER.fullmatch(table.header[column]))


def _normalize_header(cells: Sequence[str]) -> list[str]:
    """Normalise column names. Only pixel units are stripped, so `x (mm)` is not mistaken for a coordinate."""
    keys = [re.sub(r"(?<=.)(px|pixels?)$", "", normalize_key(cell.replace("%", "percent"))) for cell in cells]
    return ["" if re.search(r"[(\[]\s*m\s*[)\]]", cell) else key for cell, key in zip(cells, keys, strict=True)]


def _find_coordinate_columns(keys: list[str]) -> tuple[int, int] | None:
    # napari and scikit-image order axes as NumPy does, so the last axis is x.
    axes = sorted(filter(_AXIS.fullmatch, keys))
    if len(axes) > 1:
        return keys.index(axes[-1]), keys.index(axes[-2])
    for template in _COORDINATE_HEADERS:
        x, y = template.format("x"), template.format("y")
        if x in keys and y in keys:
            return keys.index(x), keys.index(y)
    return None


def _find_column(keys: list[str], names: Sequence[str]) -> int | None:
    return next((keys.index(name) for name in names if name in keys), None)


def _is_text(cell: str) -> bool:
    return bool(cell) and not NUMBER.fullmatch(cell.replace(",", "."))


def _is_bare_title(table: Table, column: int, cell: str) -> bool:
    """Return whether `cell` is an ImageJ window title without a file suffix.

    ImageJ's `Label` column, which follows its unnamed column of row numbers, contains the image title and never a
    class.
    """
    if table.header[column].lower() != "label" or _TITLE.fullmatch(cell):
        return False
    from_imagej = table.header[:2] == ["", "Label"] and "X" in {name[:1] for name in table.header}
    return bool(_SELECTION.fullmatch(cell)) or (from_imagej and (":" in cell or cell == table.file.stem))


def _contains_class_names(table: Table, column: int) -> bool:
    """Return whether a `name` column contains classes, rather than the image's name or ids such as `p1` and `p2`."""
    cells = {row[column] for row in table.rows.values()} - {""}
    numbered = [cell for cell in cells if re.search(r"\d", cell)]
    return cells != {table.file.stem} and len({re.sub(r"\d+", "", cell) for cell in numbered}) == len(numbered)


def find_summary_lines(table: Table, columns: Columns, is_image: Callable[[str], bool]) -> list[int]:
    """Return the line numbers of the totals that a spreadsheet or ImageJ's Summarize appends to a table.

    A keyword alone is not enough: `Max` may be the name of the annotator, and `SD` may be a class.
    """
    rows = table.rows
    trailing_lines = sorted(
        itertools.takewhile(lambda line: any(map(_STATISTIC.fullmatch, rows[line])), reversed(rows))
    )
    body = [rows[line] for line in rows.keys() - trailing_lines]
    summary_lines: set[int] = set()
    for column in range(len(table.header)):
        lines = [line for line in trailing_lines if _STATISTIC.fullmatch(rows[line][column])]
        if [rows[line][column] for line in lines[-4:]] == _IMAGEJ_SUMMARY:
            summary_lines.update(lines[-4:])
            continue
        body_values = {row[column] for row in body}
        other_values = {row[column] for row in rows.values() if not _STATISTIC.fullmatch(row[column])}
        is_numeric = any(other_values) and all(
            NUMBER.fullmatch(cell.replace(",", ".")) for cell in other_values if cell
        )
        for line in lines:
            row, word = rows[line], rows[line][column]
            has_image_name = bool(columns.image_name(row))
            has_point = row[columns.x] and row[columns.y]
            is_point_row = has_point if columns.image is None else has_image_name
            if column == columns.image:
                if not is_image(word):
                    summary_lines.add(line)
            elif is_numeric or column in (columns.x, columns.y) or not is_point_row:
                summary_lines.add(line)
            elif other_values and word not in body_values and _is_ambiguous(word, has_image_name, any(other_values)):
                raise UserError(
                    f"{table.where(line)} may be a point or a row of totals, as {table.header[column]} is {word!r}; "
                    "delete the row, or move it up if it is a point"
                )
    return sorted(summary_lines)


def is_statistic(cell: str) -> bool:
    return bool(_STATISTIC.fullmatch(cell))


def _is_ambiguous(word: str, has_image_name: bool, among_text: bool) -> bool:
    if has_image_name:
        return "total" in word.lower()
    return not (among_text and word.lower() in _STATISTICS_THAT_ARE_NAMES)
