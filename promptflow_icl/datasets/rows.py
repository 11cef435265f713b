"""The rows of a labelled file of any format, and cells that only their whole column explains."""

import contextlib
import json
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

from promptflow_icl.core.frames import is_frame, rows_of
from promptflow_icl.datasets.columns import is_blank
from promptflow_icl.errors import DataError
from promptflow_icl.files import MAX_FILE_BYTES, PathLike, as_data_error
from promptflow_icl.tabular.records import column_key, read_records
from promptflow_icl.tabular.tables import read_table, separator_of
from promptflow_icl.tabular.workbooks import read_sheet
from promptflow_icl.template.annotations import unwrap
from promptflow_icl.template.structures import quoted_list

# Each row by its columns' keys, after its place in the file.
Rows = list[tuple[str, dict[str, Any]]]

MAX_EXAMPLES = 2_000_000
# What messages call a DataFrame, where they would name a file.
FRAME = "The DataFrame"
TABLES = (".csv", ".tsv", ".xlsx")

# The columns that are not inputs, by their names, most telling first.
ROLES = {
    "output": ("output", "expected", "answer", "answers", "gold", "label", "target"),
    "id": ("id", "question_id"),
    "rationale": ("rationale", "reasoning"),
}

# These are as often a remark as the output, so they count only when no other column could be it.
WEAK_OUTPUT = ("category", "class")
_CONTINENTAL = re.compile(r"-?(?:[1-9]\d{0,2}(?:[.\s]\d{3})+|\d+)(?:,\d+)?")
_NUMERIC_DATE = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4})")
_GROUPED_OR_DECIMAL = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3}|\.000)")


def read_rows(path: PathLike) -> Rows:
    rows: Rows = []
    with as_data_error(path):
        size, unpacked = Path(path).stat().st_size, 0
        for place, row in records_of(path) if size <= MAX_FILE_BYTES else ():
            rows.append(_keyed(f"{path}, {place}", row))
            if len(rows) > MAX_EXAMPLES or (unpacked := unpacked + len(str(row))) > MAX_FILE_BYTES:
                break
    if len(rows) > MAX_EXAMPLES or max(size, unpacked) > MAX_FILE_BYTES:
        raise DataError(f"{path} is over the limit of 1 GB or {MAX_EXAMPLES:,} examples. Split it.")
    if not rows:
        raise DataError(f"{path} holds no examples.")
    return rows


def frame_rows(frame: object) -> Rows:
    if not is_frame(frame):
        raise DataError(f"Expected a file's path or a DataFrame, and got a {type(frame).__name__}.")
    rows = [_keyed(f"{FRAME}, row {n}", row) for n, row in enumerate(rows_of(frame), 1)]
    if not rows:
        raise DataError(f"{FRAME} holds no examples.")
    return rows


def _keyed(place: str, row: Any) -> tuple[str, dict[str, Any]]:
    # The row itself is not shown: it may hold a secret.
    if not isinstance(row, dict):
        raise DataError(f"{place}: expected an object with fields, and got {type(row).__name__}.")
    keyed = {column_key(name): value for name, value in row.items()}
    if len(keyed) < len(row):
        raise DataError(f"{place}: two of its columns differ only in case or spacing.")
    return place, keyed


def records_of(path: PathLike) -> Iterator[tuple[str, Any]]:
    """Each record after its place in the file, as it is read."""
    suffix = Path(str(path).lower().removesuffix(".gz").removesuffix(".bz2")).suffix
    if suffix == ".xlsx":
        yield from read_sheet(path)
    elif suffix in (*TABLES, ".txt"):
        yield from read_table(path)
    elif suffix in (".json", ".jsonl", ".ndjson", ".parquet"):
        for place, record in read_records(path):
            wrapped = isinstance(record, dict) and isinstance(record.get("data"), list)
            # A row may have a field called "data" too, but then it has its output beside it.
            if wrapped and {*ROLES["output"], *WEAK_OUTPUT}.isdisjoint(map(column_key, record)):
                yield from _unwrapped(path, record["data"])
            else:
                yield place, record
    else:
        raise DataError(f"{path} is not a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file.")


def _unwrapped(path: PathLike, data: list[Any]) -> Iterator[tuple[str, Any]]:
    """The records under "data". SQuAD's are articles, whose paragraphs have questions."""
    for number, item in enumerate(data, 1):
        if not (isinstance(item, dict) and "paragraphs" in item):
            yield f"record {number}", item
            continue
        try:
            for paragraph in item["paragraphs"]:
                for asked in paragraph["qas"]:
                    around = {"title": item.get("title", ""), "context": paragraph["context"]}
                    yield f"article {number}, question {asked.get('id', '')}", around | asked
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{path}, article {number} is not in the SQuAD layout.") from error


def listed_cell(value: Any) -> Any:
    """A table's cell holds a list of aliases as JSON."""
    if isinstance(value, str) and value.lstrip().startswith('["'):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def read_lists(rows: Rows, column: str) -> None:
    """As pandas writes them. Where only some cells look so, those are answers about code."""
    filled = [row for _, row in rows if not is_blank(row.get(column))]
    if all(isinstance(row[column], str) and quoted_list(row[column]) for row in filled):
        for row in filled:
            row[column] = quoted_list(row[column])


def respell(path: PathLike, rows: Rows, column: str, kind: Any) -> None:
    """Rewrite a column's numbers or dates in the one spelling that their type reads."""
    if unwrap(kind)[0] in (int, float):
        _respell_decimal_commas(path, rows, column)
    elif unwrap(kind)[0] is date:
        _respell_dates(rows, column)


def _respell_dates(rows: Rows, column: str) -> None:
    """25/03/2024 shows that 01/02/2024 has its day first too. With points, every date has."""
    cells = [(p, row, _NUMERIC_DATE.fullmatch(str(row.get(column)).strip())) for p, row in rows]
    dates = [(place, row, found) for place, row, found in cells if found]
    day_first = any(int(found[1]) > 12 or found[2] == "." for *_, found in dates)
    month_first = any(int(found[3]) > 12 for *_, found in dates)
    for place, row, found in dates:
        first, second = int(found[1]), int(found[3])
        if day_first == month_first and first != second:
            raise DataError(
                f"{place}: '{column}' is '{found[0]}', and its column does not show whether days "
                "or months come first. Write the dates as YYYY-MM-DD."
            )
        day, month = (first, second) if day_first else (second, first)
        row[column] = f"{found[4]}-{month:02}-{day:02}"


def _respell_decimal_commas(path: PathLike, rows: Rows, column: str) -> None:
    """Respell a column of numbers in a file with semicolons, which comes from where 1,5 is 1.5."""
    cells = [(place, row, str(row.get(column)).strip()) for place, row in rows]
    marked = [(place, text) for place, _, text in cells if re.fullmatch(r"-?\d[\d\s]*[.,].*", text)]
    unsure = [(place, text) for place, text in marked if _GROUPED_OR_DECIMAL.fullmatch(text)]
    # The other cells may show which mark the column uses for decimals.
    clear = [text for _, text in marked if not re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", text)]
    commas = {bool(_CONTINENTAL.fullmatch(text)) for text in clear}
    if commas == {False} or not (commas or unsure) or path is FRAME or separator_of(path) != ";":
        return
    if commas != {True}:
        place, text = (unsure or marked)[0]
        raise DataError(
            f"{place}: in this column '{text}' may be two different numbers. Write all of them "
            "with a decimal point, and with no thousands separator."
        )
    for _, row, text in cells:
        if _CONTINENTAL.fullmatch(text):
            row[column] = re.sub(r"[.\s]", "", text).replace(",", ".")
