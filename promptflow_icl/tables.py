"""Rows of a CSV or TSV file, as people and spreadsheets save them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeAlias

from promptflow_icl.files import (
    MAX_RECORD_CHARS,
    BadRow,
    PathLike,
    naming,
    numbered_lines,
    open_text,
    refuse_rows,
)

Line: TypeAlias = tuple[int, str]
Row: TypeAlias = tuple[int, list[str]]

_SAMPLE_LINES = 100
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
        padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
        for number, cells in islice(_rows(body, separator, bad_row, padded), 1, None):
            if _width(cells) > len(names):
                bad_row(
                    f"line {number}: {_width(cells)} values under {len(names)} column names. "
                    f"Put double quotes around a value that holds {separator!r}."
                )
                continue
            cells += [""] * (len(names) - len(cells))
            columns = zip(names, header, cells, strict=False)
            yield f"line {number}", {name: v for name, given, v in columns if v or given.strip()}


def _rows(
    lines: Iterable[Line], separator: str, bad_row: BadRow, padded: bool = False
) -> Iterator[Row]:
    """The rows that hold something. A stray quote costs its own line, never those after it."""
    source = iter(lines)
    taken: list[Line] = []
    again: deque[Line] = deque()

    def next_line() -> str:
        if not (line := again.popleft() if again else next(source, None)):
            return ""
        taken.append(line)
        return line[1]

    while True:
        taken.clear()
        feed = iter(next_line, "")
        try:
            cells = next(
                csv.reader(feed, delimiter=separator, strict=True, skipinitialspace=padded), None
            )
        except csv.Error:
            cells = None
        if not taken:
            return
        number, first = taken[0]
        # Many TSV files do not quote, so two full lines are two rows whatever their quotes.
        tabs = {line.count("\t") for _, line in taken} if separator == "\t" else {0}
        if cells is None or (len(taken) > 1 and len(tabs) == 1 and tabs != {0}):
            again.extendleft(reversed(taken[1:]))
            if separator in ("\t", _ONE_COLUMN):
                cells = first.rstrip("\n").split(separator)
            else:
                bad_row(f'line {number}: a quote is not closed. Write "" for one inside a value.')
                continue
        if _width(cells):
            yield number, cells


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
    for index, (number, cells) in enumerate(rows):
        filled = [cell.strip() for cell in cells if cell.strip()]
        named = all(_COLUMN_NAME.fullmatch(cell) for cell in filled)
        set_apart = index + 1 < len(rows) and rows[index + 1][0] > number + 1
        if _width(cells) < usual:
            if len(filled) > 1 and named and not set_apart:
                return number, cells
        elif named or not set_apart:
            under_lone_cell = index == 1 and len(rows[0][1]) == 1 and rows[0][0] == number - 1
            regular = widths[usual] == len(rows) - 1
            return None if under_lone_cell and not (named and regular) else (number, cells)
    return rows[0]


def _column_names(header: list[str]) -> list[str]:
    """Names without padding, none empty and none twice."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column {position}"
        while name in names:
            name = f"{name} {position}"
        names[name] = None
    return list(names)
