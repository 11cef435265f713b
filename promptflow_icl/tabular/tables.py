"""Rows of a CSV, TSV or xlsx file, as people and spreadsheets save them."""

import csv
import re
import zipfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise, repeat
from typing import TypeAlias

from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.files import PathLike, naming
from promptflow_icl.tabular.records import (
    MAX_RECORD_CHARS,
    BadRow,
    numbered_lines,
    open_text,
    refuse_rows,
)

Line: TypeAlias = tuple[int, str]
Row: TypeAlias = tuple[int, list[str]]

_SAMPLE_LINES = 100
_MAX_SHEET_BYTES = 500 * 10**6
_ONE_COLUMN = "\x1f"  # A separator that text does not hold.
_COLUMN_NAME = re.compile(r"[^\W\d][\w./()%#-]*( [\w./()%#-]+){0,3}(?<!\.)")


def read_table(
    path: PathLike, bad_row: BadRow | None = None
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row by column name, after its place: "line 3". Streamed, and every value is text."""
    bad_row = bad_row or refuse_rows(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    with naming(path), open_text(path) as file:
        # Going on without the first line would take a row for the header.
        sample = list(islice(numbered_lines(file, refuse_rows(path)), 1))
        lines = numbered_lines(file, bad_row, start=2)
        sample += islice(lines, _SAMPLE_LINES)
        separator, (header_line, header) = _layout(sample)
        names = _column_names(header)
        body = chain((line for line in sample if line[0] >= header_line), lines)
        rows = _rows(body, separator, bad_row, _is_padded(header))
        for number, cells in islice(rows, 1, None):
            if cells == ["```"]:  # The end of a table that was pasted from a chat.
                continue
            if _width(cells) > len(names):
                bad_row(
                    f"line {number}: {_width(cells)} values under {len(names)} column names. "
                    f"Put double quotes around a value that holds {separator!r}."
                )
                continue
            yield f"line {number}", _by_name(names, header, cells)


def read_sheet(path: PathLike) -> Iterator[tuple[str, dict[str, str]]]:
    """The same for a workbook that has one sheet with a table."""
    with needs_extra("Reading xlsx"):
        import python_calamine
    tables = {}
    try:
        with naming(path), zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MAX_SHEET_BYTES:
                raise DataError(f"{path} unpacks to over 500 MB, the limit. Save it as CSV.")
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                rows = [(n, list(map(_cell_text, cells))) for n, cells in enumerate(sheet, 1)]
                rows = [row for row in rows if _width(row[1])]
                if any(_width(cells) > 1 for _, cells in rows):
                    tables[name] = rows
    except (zipfile.BadZipFile, python_calamine.CalamineError) as error:
        raise DataError(f"{path} is not a workbook that can be opened: {error}.") from error
    if len(tables) > 1:
        raise DataError(f"{path} has tables on several sheets: {', '.join(tables)}. Keep one.")
    for rows in tables.values():
        top, header = _header(rows[:_SAMPLE_LINES]) or rows[0]
        names = _column_names(header)
        yield from ((f"row {n}", _by_name(names, header, cells)) for n, cells in rows if n > top)


def separator_of(path: PathLike) -> str:
    """Empty for a file that is no table of text."""
    if not re.search(r"(?i)\.(csv|tsv|txt)(\.gz|\.bz2)?$", str(path)):
        return ""
    with naming(path), open_text(path) as file:
        return _layout(list(islice(numbered_lines(file, refuse_rows(path)), _SAMPLE_LINES + 1)))[0]


def _cell_text(cell: object) -> str:
    """A workbook stores every number as a float."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _by_name(names: list[str], header: list[str], cells: list[str]) -> dict[str, str]:
    columns = zip(names, header, chain(cells, repeat("")), strict=False)
    return {name: value for name, given, value in columns if value or given.strip()}


def _rows(
    lines: Iterable[Line], separator: str, bad_row: BadRow, padded: bool = False
) -> Iterator[Row]:
    """The rows that hold something. A stray quote costs its own line, never those after it."""
    source = iter(lines)
    taken: list[Line] = []
    again: deque[Line] = deque()
    full = 0

    def next_line() -> str:
        if not (line := again.popleft() if again else next(source, None)):
            return ""
        taken.append(line)
        return line[1]

    while True:
        taken.clear()
        # Of the lines that a stray quote ran over, only the last can open a value of many lines.
        feed = islice(iter(next_line, ""), 1 if len(again) > 1 else None)
        try:
            cells = next(
                csv.reader(feed, delimiter=separator, strict=True, skipinitialspace=padded), None
            )
        except csv.Error:
            cells = None
        if not taken:
            return
        number, first = taken[0]
        if cells is None or (separator == "\t" and _are_rows(taken, len(cells), full)):
            again.extendleft(reversed(taken[1:]))
            if separator in ("\t", _ONE_COLUMN):
                cells = first.rstrip("\n").split(separator)
            else:
                bad_row(f'line {number}: a quote is not closed. Write "" for one inside a value.')
                continue
        if _width(cells):
            full = max(full, len(cells))
            yield number, cells


def _are_rows(lines: list[Line], as_one: int, full: int) -> bool:
    """Whether lines that quotes join into `as_one` cells are really rows: many TSVs never quote."""
    widths = [line.count("\t") + 1 for _, line in lines if line.strip()]
    return len(widths) > 1 and min(widths) > 1 and (min(widths) >= full > 0 or as_one < full)


def _width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _layout(sample: list[Line]) -> tuple[str, Row]:
    """The separator and the header row."""
    separators = "\t,;|"
    if sample and (stated := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', sample[0][1], re.I)):
        separators, sample = stated[1], sample[1:]
    readings = {s: list(_rows(sample, s, lambda _: None)) for s in separators + _ONE_COLUMN}

    def agreement(separator: str) -> tuple[int, int]:
        """How many rows share the commonest number of cells, and that number."""
        lengths = Counter(len(cells) for _, cells in readings[separator] if len(cells) > 1)
        return max(((count, length) for length, count in lengths.items()), default=(0, 0))

    separator = max(separators, key=agreement)
    rows = readings[separator]
    if agreement(separator)[0] and (header := _header(rows)):
        return separator, header
    return _ONE_COLUMN, next(iter(readings[_ONE_COLUMN]), (0, []))


def _header(rows: list[Row]) -> Row | None:
    """The first row that is no title or note. None if the rows are one column of sentences."""
    widths = Counter(width for _, cells in rows if (width := _width(cells)) > 1)
    if not widths:
        return rows[0] if len(rows[0][1]) > 1 else None
    usual = max(widths, key=lambda width: (widths[width], width))
    for index, row in enumerate(rows):
        if not _is_title(rows[index : index + 3], usual):
            return row if len(rows[0][1]) > 1 or _opens_table(rows, index) else None
    return rows[0]


def _is_title(rows: list[Row], usual_width: int) -> bool:
    """Whether the first of these rows is a title, by its width and how it differs from the next."""
    cells, below = rows[0][1], rows[1][1] if len(rows) > 1 else []
    steps = [after[0] - before[0] for before, after in pairwise(rows)] + [1, 1]
    signs = [not _are_names(cells), steps[0] > steps[1], _is_padded(cells) > _is_padded(below)]
    if _width(cells) < usual_width:
        return _width(cells) == 1 or any(signs)
    return sum(signs) >= 2 and _are_names(below)


def _opens_table(rows: list[Row], index: int) -> bool:
    """Whether a row below lone cells is a header under a title, and no sentence with a comma."""
    header, below = rows[index][1], rows[index + 1 :]
    regular = sum(len(cells) == len(header) for _, cells in below) > len(below) / 2
    signs = [_are_names(header), not _is_padded(header), regular]
    top_is_column_name = rows[0][1][0].strip().isidentifier() and rows[1][0] == rows[0][0] + 1
    return all(signs) if top_is_column_name else sum(signs) >= 2


def _are_names(cells: list[str]) -> bool:
    return all(_COLUMN_NAME.fullmatch(cell.strip()) for cell in cells if cell.strip())


def _is_padded(cells: list[str]) -> bool:
    """Whether a space follows each separator, as it does the commas of a sentence."""
    return len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])


def _column_names(header: list[str]) -> list[str]:
    """Names without padding, none empty and none twice."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column {position}"
        while name in names:
            name = f"{name} {position}"
        names[name] = None
    return list(names)
