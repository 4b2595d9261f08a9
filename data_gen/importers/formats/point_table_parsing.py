"""Delimited text as spreadsheets save it: any of three separators, lines above the header, and decimal commas."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from data_gen.importers.files import number, read_text
from pointing.errors import UserError

HEADER_LINES = 30
"""The header is looked for among this many lines."""

_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]?[.,][0-9]{3}")
"""Might be a whole number of pixels with its thousands marked. 123,456 cannot: no image is that wide."""
_GROUPED = re.compile(r"[-+]?[0-9]+([.,][0-9]{3}[.,][0-9]+|[\s'][0-9]{3}([.,][0-9]+)?)")


@dataclass(frozen=True)
class Table:
    file: Path
    separator: str
    header: list[str]
    rows: dict[int, list[str]]
    """By line number. Cells are stripped, and every row is as long as the header."""

    def where(self, line: int) -> str:
        return f"{self.file}, line {line}"


def read_table(file: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """None if no line near the top is a header."""
    lines = io.StringIO(read_text(file), newline="").readlines()
    try:
        for start, separator in itertools.product(range(min(len(lines), HEADER_LINES)), ",;\t"):
            header = [
                cell.strip() for cell in next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
            ]
            if is_header(header):
                table = Table(file, separator, header, {})
                _fill(table, lines, start + 1)
                return table
    except csv.Error as error:
        raise UserError(f"{file} is not valid CSV: {error}") from None
    return None


def _fill(table: Table, lines: list[str], start: int) -> None:
    width = len(table.header)
    reader = csv.reader(lines[start:], delimiter=table.separator, skipinitialspace=True)
    for row in reader:
        line, cells = start + reader.line_num, [cell.strip() for cell in row]
        if any(_swallows_rows(cell, table) for cell in row):
            raise UserError(f"{table.where(line)} ends a cell that spans whole rows; is a quotation mark left open?")
        if any(cells[width:]):
            raise UserError(
                f"{table.where(line)} has more cells than the header's {width}"
                + "; with decimal commas, separate the cells by semicolons" * (table.separator == ",")
            )
        cells = cells[:width] + [""] * (width - len(cells))
        comment = cells[0].startswith("#") and not any(cells[1:])
        if any(cells) and not comment and cells != table.header:
            table.rows[line] = cells


def _swallows_rows(cell: str, table: Table) -> bool:
    return any(line.count(table.separator) >= len(table.header) - 1 for line in cell.splitlines()[1:])


def read_numbers(table: Table, lines: Sequence[int], columns: Sequence[int]) -> list[list[float]]:
    """The given cells, read with the one decimal mark that they show. A value that could be thousands is refused."""
    cells = [(line, column, table.rows[line][column]) for line in lines for column in columns]
    shown = {mark for _, _, text in cells if not _THOUSANDS.fullmatch(text) for mark in ".," if mark in text}
    if not shown and table.separator != ";":
        shown = {"."}
    values = []
    for line, column, text in cells:
        what = f"{table.where(line)}: {table.header[column]}"
        if _GROUPED.fullmatch(text):
            raise UserError(f"{what} is {text[:40]!r}; save the table without thousands separators")
        if "," in text and shown == {".", ","}:
            raise UserError(f"{what} is {text[:40]!r}, but the table has decimal points too; use one mark throughout")
        if _THOUSANDS.fullmatch(text) and text[-4] not in shown:
            raise UserError(f"{what} is {text!r}, which may or may not be thousands; save without thousands separators")
        values.append(number(text.replace(",", ".") if text.count(",") == 1 else text, what))
    return [values[start : start + len(columns)] for start in range(0, len(values), len(columns))]
