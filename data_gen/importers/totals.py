"""The rows of totals that a spreadsheet, or ImageJ's Summarize, puts under a table of points."""

import itertools
import re
from collections.abc import Callable

from data_gen.importers.point_columns import Columns
from data_gen.importers.tables import Table
from data_gen.importers.values import NUMBER
from pointing.errors import UserError

_STATISTIC = re.compile(r"(mean|average|median|sd|min|max|sum|(grand |sub)?totals?):?", re.IGNORECASE)
_ALSO_NAMES = ("sd", "min", "max")
_SUMMARIZE = ["Mean", "SD", "Min", "Max"]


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
