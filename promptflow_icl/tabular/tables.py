"""Rows of a CSV or TSV file, as people and spreadsheets save them."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from typing import Any, TypeAlias

from promptflow_icl.files import PathLike, as_data_error
from promptflow_icl.tabular.headers import Row, by_name, column_names, find_header, is_padded, width
from promptflow_icl.tabular.records import (
    MAX_RECORD_CHARS,
    BadRow,
    numbered_lines,
    open_text,
    refuse_rows,
)
from promptflow_icl.tabular.workbooks import read_sheet as read_sheet

Line: TypeAlias = tuple[int, str]

_SAMPLE_LINES = 100
_ONE_COLUMN = "\x1f"  # A separator that text does not hold.


def _own_csv_module() -> Any:
    """A second instance of the standard parser, so that its field limit is not the process's."""
    spec: Any = find_spec("_csv")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_RECORD_CHARS)
    return module


_csv = _own_csv_module()


def read_table(
    path: PathLike, bad_row: BadRow | None = None
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row by column name, after its place: "line 3". Streamed, and every value is text."""
    bad_row = bad_row or refuse_rows(path)
    with as_data_error(path), open_text(path) as file:
        # Going on without the first line would take a row for the header.
        sample = list(islice(numbered_lines(file, refuse_rows(path)), 1))
        lines = numbered_lines(file, bad_row, start=2)
        sample += islice(lines, _SAMPLE_LINES)
        separator, (header_line, header) = _layout(sample)
        names = column_names(header)
        body = chain((line for line in sample if line[0] >= header_line), lines)
        rows = _rows(body, separator, bad_row, is_padded(header))
        for number, cells in islice(rows, 1, None):
            if cells == ["```"]:  # The end of a table that was pasted from a chat.
                continue
            if width(cells) > len(names):
                bad_row(
                    f"line {number}: {width(cells)} values under {len(names)} column names. "
                    f"Put double quotes around a value that holds {separator!r}."
                )
                continue
            yield f"line {number}", by_name(names, header, cells)


def separator_of(path: PathLike) -> str:
    """Empty for a file that is no table of text."""
    if not re.search(r"(?i)\.(csv|tsv|txt)(\.gz|\.bz2)?$", str(path)):
        return ""
    with as_data_error(path), open_text(path) as file:
        return _layout(list(islice(numbered_lines(file, refuse_rows(path)), _SAMPLE_LINES + 1)))[0]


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
                _csv.reader(feed, delimiter=separator, strict=True, skipinitialspace=padded), None
            )
        except _csv.Error:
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
        if width(cells):
            full = max(full, len(cells))
            yield number, cells


def _are_rows(lines: list[Line], as_one: int, full: int) -> bool:
    """Whether lines that quotes join into `as_one` cells are really rows: many TSVs never quote."""
    widths = [line.count("\t") + 1 for _, line in lines if line.strip()]
    return len(widths) > 1 and min(widths) > 1 and (min(widths) >= full > 0 or as_one < full)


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
    if agreement(separator)[0] and (header := find_header(rows)):
        return separator, header
    return _ONE_COLUMN, next(iter(readings[_ONE_COLUMN]), (0, []))
