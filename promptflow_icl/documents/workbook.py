"""Excel files: a record for each row of a table, as for CSV, with values as Excel shows them."""

from collections.abc import Iterator
from itertools import groupby

import anydoc

from promptflow_icl.documents.office import (
    OLD_OR_ENCRYPTED,
    cell_texts,
    plain_text,
    reporting_damage,
    xml_parts,
)
from promptflow_icl.documents.outline import Outline, Section
from promptflow_icl.files import zipped
from promptflow_icl.tabular.headers import (
    Row,
    by_name,
    column_names,
    find_header,
    is_number,
    starts_with_header,
    width,
)
from promptflow_icl.tabular.workbooks import close_gaps


def read(content: bytes) -> Outline:
    with reporting_damage("an Excel file"):
        if not content.startswith(OLD_OR_ENCRYPTED):
            close_gaps(parts := xml_parts(content))
            content = zipped(parts)
        document = anydoc.to_document(content, "xlsx")
    outline, sheet = Outline([]), ""
    for block in document.blocks:
        if table := block.table:
            _add_sheet(outline, sheet, cell_texts(table))
        else:
            sheet = plain_text(block.content)  # Only a workbook of several sheets names them.
    return outline


def _add_sheet(outline: Outline, sheet: str, grid: list[list[str]]) -> None:
    """Titles, notes and forms, which no header explains, become the sheet's text."""
    loose: list[Row] = []
    for rows in _tables(grid):
        top, header = _header(rows) or (len(grid), [])
        names = column_names(header)
        loose += (row for row in rows if row[0] < top)
        for number, cells in rows:
            if number > top:
                record = by_name(names, header, cells)
                place = f"a row of {sheet or 'the sheet'}"
                outline.records.append((place, {"sheet": sheet} | record if sheet else record))
    if text := "\n".join(" | ".join(filter(None, cells)) for _, cells in loose):
        outline.sections.append(Section(text, heading=sheet, level=2))


def _tables(grid: list[list[str]]) -> Iterator[list[Row]]:
    """After empty rows a table goes on, unless what follows has a header or is only notes."""
    table: list[Row] = []
    for is_filled, run in groupby(enumerate(grid), lambda row: width(row[1]) > 0):
        if not is_filled:
            continue
        rows = list(run)
        wide = [cells for _, cells in rows if _count_filled(cells) > 1]
        if table and (not wide or _starts_anew(wide, table[-1][1])):
            yield table
            table = []
        table += rows
    if table:
        yield table


def _starts_anew(rows: list[list[str]], last_row: list[str]) -> bool:
    """Whether the first row fills other columns than the last table, or has words for numbers."""
    pairs = list(zip(rows[0], last_row, strict=False))
    differs = any(is_number(old) and new and not is_number(new) for new, old in pairs)
    differs = differs or any(bool(new) != bool(old) for new, old in pairs)
    columns = [index for index, cell in enumerate(rows[0]) if cell]
    trimmed = [[row[index] for index in columns] for row in rows]
    return starts_with_header(trimmed, likely=differs) and (
        differs or not any(map(is_number, rows[0]))
    )


def _header(rows: list[Row]) -> Row | None:
    wide = [row for row in rows if _count_filled(row[1]) > 1]
    header = find_header(wide[:100]) if wide else None
    if header is None or header is rows[-1]:
        return None
    if _count_filled(header[1]) == 2:
        # Two columns may be a form: labels, beside values of every kind.
        label, value = (index for index, cell in enumerate(header[1]) if cell)
        kinds = {is_number(cells[value]) for n, cells in wide if n > header[0] and cells[value]}
        if len(kinds) > 1 or is_number(header[1][value]) or header[1][label].endswith(":"):
            return None
    return header


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
