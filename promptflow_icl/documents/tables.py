"""Tables whose rows each make sense alone: a table may be cut, and small models miscount bars."""

from collections.abc import Callable, Sequence
from html import escape
from itertools import takewhile

from lxml.html import HtmlElement

from promptflow_icl.errors import DataError

_MAX_COLUMNS = 1000
_MAX_NAME_CHARS = 60
_MAX_REPEATED_CHARS = 500
_MAX_GROWTH = 50  # How many places of the grid a table may have for each of its cells.


def table_html(rows: Sequence[Sequence[str]], has_header: bool) -> str:
    tags = ["th" if has_header and not index else "td" for index in range(len(rows))]
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(tags, rows, strict=True)
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def make_rows_stand_alone(table: HtmlElement, text_of: Callable[[HtmlElement], str]) -> None:
    """Repeat each cell that is merged downwards, and put its column's name before each value."""
    rows = table.xpath("tr | */tr")
    grid = _grid(rows)
    header = list(takewhile(_is_header, grid))
    if len(header) == len(grid):
        header = header[:1]
    # A heading across the whole table is its title.
    naming = [line for line in header if len(set(line)) > 1]
    texts = {cell: text_of(cell) for line in naming for cell in line if cell is not None}
    columns = [
        [texts[line[index]] for line in naming if index < len(line) and line[index] is not None]
        for index in range(max(map(len, naming), default=0))
    ]
    body = list(zip(rows, grid, strict=True))[len(header) :]
    for row, line in body:
        for index, cell in enumerate(dict.fromkeys(c for c in line if c is not None)):
            if cell.getparent() is not row:
                if cell not in texts:
                    texts[cell] = text_of(cell)
                row.insert(index, copy := row.makeelement("td"))
                copy.text = texts[cell] if len(texts[cell]) <= _MAX_REPEATED_CHARS else ""
                line[:] = [copy if other is cell else other for other in line]
    for _, line in body:
        if len(set(line)) > 1 and not _is_header(line):
            _name_values(line, columns)


def _name_values(line: list[HtmlElement | None], columns: list[list[str]]) -> None:
    names: dict[HtmlElement, dict[str, None]] = {}
    for cell, column in zip(line, columns, strict=False):
        if cell is not None:
            names.setdefault(cell, {})[" ".join(dict.fromkeys(filter(None, column)))] = None
    for cell, spanned in names.items():
        name = ", ".join(filter(None, spanned))
        if 0 < len(name) <= _MAX_NAME_CHARS and cell.text_content().strip():
            cell.text = f"{name}: {cell.text or ''}"


def _is_header(line: list[HtmlElement | None]) -> bool:
    cells = [cell for cell in line if cell is not None and cell.text_content().strip()]
    return bool(cells) and all(
        cell.tag == "th" or cell.getparent().getparent().tag == "thead" for cell in cells
    )


def _grid(rows: list[HtmlElement]) -> list[list[HtmlElement | None]]:
    """The cell that covers each place, as a browser lays the table out."""
    places: list[dict[int, HtmlElement]] = [{} for _ in rows]
    room = _MAX_COLUMNS + _MAX_GROWTH * sum(map(len, rows))
    for top, row in enumerate(rows):
        column = 0
        for cell in row.iterchildren("td", "th"):
            while column in places[top]:
                column += 1
            across = range(column, column + min(_span(cell, "colspan") or 1, _MAX_COLUMNS))
            for below in range(top, min(top + (_span(cell, "rowspan") or len(rows)), len(rows))):
                if rows[below].getparent() is not row.getparent():
                    break
                places[below] |= dict.fromkeys(across, cell)
                if (room := room - len(across)) < 0:
                    raise DataError("too complex: a table's cells are merged over too many others.")
    return [[line.get(index) for index in range(max(line, default=-1) + 1)] for line in places]


def _span(cell: HtmlElement, direction: str) -> int:
    stated = cell.get(direction, "").strip()
    return int(stated) if stated.isdecimal() and len(stated) < 7 else 1
