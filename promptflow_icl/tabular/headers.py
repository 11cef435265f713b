"""Telling a table's header from the titles above it and the values below it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise, repeat
from typing import TypeAlias

# A row's cells, after its line number.
Row: TypeAlias = tuple[int, list[str]]

_NUMBER = re.compile(r"[\s(+−$€£¥-]*+\d[\d\s.,:/'-]*+[\s%$€£¥)]*+")
_YEAR = re.compile(r"\s*(19|20)\d\d\s*")
_MAX_NAME_WORDS = 5


def is_number(cell: str) -> bool:
    """Amounts, shares, dates and times count as numbers."""
    return bool(_NUMBER.fullmatch(cell))


def are_names(cells: Sequence[str]) -> bool:
    """Whether each filled cell could name a column: a few words or a year, and no sentence."""
    return all(
        _YEAR.fullmatch(cell)
        or not (is_number(cell) or cell.endswith((".", ":")) or cell.count(" ") >= _MAX_NAME_WORDS)
        for cell in map(str.strip, cells)
    )


def width(cells: Sequence[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def is_padded(cells: Sequence[str]) -> bool:
    """Whether a space follows each separator, as it does the commas of a sentence."""
    return len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])


def find_header(rows: list[Row]) -> Row | None:
    """The first row that is no title or note. None if the rows are one column of sentences."""
    widths = Counter(filled for _, cells in rows if (filled := width(cells)) > 1)
    if not widths:
        return rows[0] if len(rows[0][1]) > 1 else None
    usual = max(widths, key=lambda filled: (widths[filled], filled))
    for index, row in enumerate(rows):
        if not _is_title(rows[index : index + 3], usual):
            if len(rows[0][1]) == 1 and not _opens_table(rows, index):
                return None
            return _under_group_names(rows[index : index + 3]) or row
    return rows[0]


def _under_group_names(rows: list[Row]) -> Row | None:
    """The second row of a header whose first names groups of columns, as merged cells do."""
    if len(rows) < 3:
        return None
    (_, groups), (number, names), (_, values) = rows
    filled = sum(bool(cell.strip()) for cell in groups)
    has_gaps = not all(cell.strip() for cell in groups[1 : width(groups)])
    # Or only the last group is wide. Then a name above a number shows that the row is no record.
    has_gaps |= width(groups) + 1 < width(names) and any(map(is_number, values))
    if not (has_gaps and 2 * filled <= width(names) + 1 and all(names[1:]) and are_names(names)):
        return None
    above: Iterable[str] = accumulate(chain(groups, repeat("")), lambda group, cell: cell or group)
    # "Q1" under both "2025" and "2026" needs its group.
    repeats = Counter(names)
    pairs = zip(names, above, strict=False)
    return number, [
        f"{g} {name}".strip() if repeats[name] > 1 or not name else name for name, g in pairs
    ]


def _is_title(rows: list[Row], usual_width: int) -> bool:
    """Whether the first of these rows is a title, by its width and how it differs from the next."""
    cells, below, further = [*(cells for _, cells in rows), [], []][:3]
    if width(cells) == 1:
        return True
    pairs = zip(below, further, strict=False)
    below_is_values = any(is_number(a) and is_number(b) for a, b in pairs) and not are_names(below)
    if below_is_values and width(below) >= usual_width:
        return False
    steps = [after[0] - before[0] for before, after in pairwise(rows)] + [1, 1]
    signs = [not are_names(cells), steps[0] > steps[1], is_padded(cells) > is_padded(below)]
    if width(cells) < usual_width:
        # A header may leave its last column blank. Only numbers would show a better one below.
        lacks_one_name = len(cells) == usual_width == width(cells) + 1 and are_names(cells)
        return any(signs) and not (lacks_one_name and not any(map(is_number, further)))
    return sum(signs) >= 2 and are_names(below)


def _opens_table(rows: list[Row], index: int) -> bool:
    """Whether a row below lone cells is a header under a title, and no sentence with a comma."""
    header, below = rows[index][1], rows[index + 1 :]
    regular = sum(len(cells) == len(header) for _, cells in below) > len(below) / 2
    signs = [are_names(header), not is_padded(header), regular]
    top_is_column_name = rows[0][1][0].strip().isidentifier() and rows[1][0] == rows[0][0] + 1
    return all(signs) if top_is_column_name else sum(signs) >= 2


def starts_with_header(rows: Sequence[Sequence[str]], *, likely: bool = False) -> bool:
    """For a table that may have no header, such as a form's labels beside their values.

    Unless a header is `likely`, as a bold row is, it takes a name above a column of numbers.
    """
    first, below = rows[0], rows[1:]
    if not below or len(first) < 2 or not are_names(first) or not all(first[1:]):
        return False
    columns = ([row[n] for row in below if n < len(row) and row[n]] for n in range(len(first)))
    enough = 2 if len(first) == 2 else 1
    return likely or any(len(cells) >= enough and all(map(is_number, cells)) for cells in columns)


def column_names(header: list[str]) -> list[str]:
    """Names without padding, none empty and none twice."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column {position}"
        while name in names:
            name = f"{name} {position}"
        names[name] = None
    return list(names)


def by_name(names: list[str], header: list[str], cells: list[str]) -> dict[str, str]:
    """A row's values. A column that the header leaves blank is there only where it has one."""
    columns = zip(names, header, chain(cells, repeat("")), strict=False)
    return {name: value for name, given, value in columns if value or given.strip()}
