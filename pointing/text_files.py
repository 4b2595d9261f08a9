"""Reading text files as editors and spreadsheets save them, and writing cells that a spreadsheet keeps as text."""

import io
from pathlib import Path

from bs4.dammit import UnicodeDammit

from pointing.errors import UserError

MAX_TEXT_BYTES = 500_000_000


def read_bytes(path: Path) -> bytes:
    """The content of a file of annotations or replies."""
    if not path.is_file():
        raise UserError(f"{path} is not a regular file" if path.exists() else f"{path}: no such file")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TEXT_BYTES:,} bytes for an annotation file")
    return path.read_bytes()


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path))


def decode_text(data: bytes) -> str:
    """Text in the encoding that its byte order mark names, or else in UTF-8, or else in Windows-1252."""
    return (data and UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup) or ""


def read_lines(path: Path) -> dict[int, str]:
    """The stripped non-blank lines, keyed by line number from 1."""
    lines = enumerate(io.StringIO(read_text(path), newline=None), 1)
    return {number: line.strip() for number, line in lines if line.strip()}


def file_name_as_text(name: str) -> str:
    """A name from the file system, whose bytes need not be UTF-8, as text that can be stored."""
    return name if name.isascii() else decode_text(name.encode("utf-8", "surrogateescape"))


def as_csv_text(cell: str) -> str:
    """Escape a cell that a spreadsheet would run as a formula."""
    return "'" + cell if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else cell
