"""Rows of an xlsx file, in time and memory that a stray cell does not add to."""

import re
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, reduce
from io import BytesIO
from itertools import accumulate, pairwise
from pathlib import Path

from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.files import PathLike, as_data_error, unzip, zipped
from promptflow_icl.tabular.headers import Row, by_name, column_names, find_header, width

MAX_UNPACKED_MEGABYTES = 500
MAX_CELLS = 50_000_000

_WIDE_GAP = 50
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c\s[^<>]*?\br=[\"']([A-Z]{1,3})(\d{1,7})[^<>]*(?<!/)>")
_PLACED_TAG = re.compile(rb"<(?:\w+:)?(?:c|row|col|mergeCell|dimension)\s[^<>]*>")
_PLACE = re.compile(rb"(\b(?:r|ref|min|max)=[\"']|:)([A-Z]{0,3})(\d{1,7})")


def read_sheet(path: PathLike) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row by column name, after its place, for a workbook that has one sheet with a table."""
    tables = {
        name: rows for name, rows in _sheets(path) if any(width(cells) > 1 for _, cells in rows)
    }
    if len(tables) > 1:
        raise DataError(f"{path} has tables on several sheets: {', '.join(tables)}. Keep one.")
    for rows in tables.values():
        top, header = find_header(rows[:100]) or rows[0]
        names = column_names(header)
        yield from ((f"row {n}", by_name(names, header, cells)) for n, cells in rows if n > top)


def _sheets(path: PathLike) -> Iterator[tuple[str, list[Row]]]:
    with needs_extra("Reading xlsx"):
        from python_calamine import CalamineError, CalamineWorkbook
    with as_data_error(path):
        content = Path(path).read_bytes()
    try:
        parts = unzip(content, (".xml", ".rels"), MAX_UNPACKED_MEGABYTES)
        row_axis = close_gaps(parts)
        book = CalamineWorkbook.from_filelike(BytesIO(zipped(parts)))
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            numbered = enumerate(sheet.to_python(skip_empty_area=False), 1)
            rows = [(row_axis.original(n), list(map(_cell_text, cells))) for n, cells in numbered]
            yield name, [row for row in rows if width(row[1])]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise DataError(f"{path} is not a workbook that can be opened: {error}.") from error
    except DataError as error:
        raise DataError(f"{path} is {error}") from error


def _cell_text(cell: object) -> str:
    """A workbook stores every number as a float."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


class Axis:
    """The numbers of rows or of columns, with each wide run of empty ones shrunk to one."""

    def __init__(self, filled: set[int]) -> None:
        self.old = sorted({0, *filled})
        steps = (2 if b - a > _WIDE_GAP else b - a for a, b in pairwise(self.old))
        self.new = list(accumulate(steps, initial=0))

    def shrunk(self, number: int) -> int:
        at = bisect_right(self.old, number) - 1
        last_empty = self.new[at + 1] - 1 if at + 1 < len(self.new) else self.new[at] + 1
        return min(self.new[at] + number - self.old[at], last_empty)

    def original(self, number: int) -> int:
        at = bisect_right(self.new, number) - 1
        return self.old[at] + number - self.new[at]


def close_gaps(parts: dict[str, bytes]) -> Axis:
    """Move far-off cells of an unzipped workbook closer, and tell how its rows were renumbered.

    Readers lay a sheet out as a full grid, so one cell at Z1048576 would cost a gigabyte.
    """
    sheets = [name for name, xml in parts.items() if b"sheetData" in xml]
    filled_rows, filled_columns, extents = set[int](), set[int](), []
    for name in sheets:
        last_row = last_column = 0
        for cell in _FILLED_CELL.finditer(parts[name]):
            filled_columns.add(column := _column_number(cell[1]))
            filled_rows.add(row := int(cell[2]))
            last_row, last_column = max(last_row, row), max(last_column, column)
        extents.append((last_row, last_column))
    rows, columns = Axis(filled_rows), Axis(filled_columns)
    if sum(rows.shrunk(row) * columns.shrunk(column) for row, column in extents) > MAX_CELLS:
        raise DataError(f"too large: the limit is {MAX_CELLS:,} cells. Save it as CSV.")

    def moved(place: re.Match[bytes]) -> bytes:
        column = _column_letters(columns.shrunk(_column_number(place[2])))
        axis = columns if place[1].startswith((b"min", b"max")) else rows
        return place[1] + column + b"%d" % axis.shrunk(int(place[3]))

    if (rows.old, columns.old) != (rows.new, columns.new):
        for name in sheets:
            parts[name] = _PLACED_TAG.sub(lambda tag: _PLACE.sub(moved, tag[0]), parts[name])
    return rows


@cache
def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - 64, letters, 0)


def _column_letters(number: int) -> bytes:
    return _column_letters((number - 1) // 26) + bytes([65 + (number - 1) % 26]) if number else b""
