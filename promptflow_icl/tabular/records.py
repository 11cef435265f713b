"""Streams the lines and records of JSON, JSON Lines and Parquet files, within limits."""

import bz2
import functools
import gzip
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias

from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.files import MAX_FILE_BYTES, PathLike, as_data_error, parse_json, read_whole

# Told of a row that cannot be read, as "line 3: why". If it returns, reading goes on.
BadRow: TypeAlias = Callable[[str], None]

MAX_RECORD_CHARS = 16_000_000


@functools.lru_cache(4096)
def column_key(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.casefold()).strip("_")


def open_text(path: PathLike) -> IO[str]:
    """Open a plain, .gz or .bz2 file for `numbered_lines`."""
    openers: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open}
    opener = openers.get(Path(path).suffix.lower(), open)
    file: IO[str] = opener(path, "rt", encoding="utf-8-sig")
    return file


def refuse_rows(path: PathLike) -> BadRow:
    """The default for a bad row: an error that names the file."""

    def refuse(problem: str) -> None:
        raise DataError(f"{path}, {problem}")

    return refuse


def numbered_lines(file: IO[str], bad_row: BadRow, start: int = 1) -> Iterator[tuple[int, str]]:
    """Each line that is within the limit of a record, after its number."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARS), ""), start):
        if len(line) == MAX_RECORD_CHARS and not line.endswith("\n"):
            bad_row(f"line {number}: over the limit of {MAX_RECORD_CHARS:,} characters.")
            while line and not line.endswith("\n"):
                line = file.readline(MAX_RECORD_CHARS)
        elif number == 1 and "\0" in line:
            raise UnicodeError
        else:
            yield number, line


def read_records(path: PathLike, bad_row: BadRow | None = None) -> Iterator[tuple[str, Any]]:
    """Each record of a JSON, JSON Lines or Parquet file, after its place: "line 3", "record 3".

    JSON Lines and Parquet are streamed. A JSON document that is not a list is one record.
    """
    with as_data_error(path):
        if Path(path).suffix.lower() == ".parquet":
            yield from _parquet_records(path)
        else:
            yield from _json_records(path, bad_row or refuse_rows(path))


def json_lines(file: IO[str], bad_row: BadRow) -> Iterator[tuple[str, Any]]:
    for number, line in numbered_lines(file, bad_row):
        if line.strip():
            try:
                record = json.loads(line)
            except RecursionError:
                bad_row(f"line {number}: nested too deeply: hundreds of levels.")
            except ValueError as error:
                bad_row(f"line {number}: not valid JSON ({getattr(error, 'msg', error)}).")
            else:
                yield f"line {number}", record


def _parquet_records(path: PathLike) -> Iterator[tuple[str, Any]]:
    with needs_extra("Reading Parquet"):
        import pyarrow.parquet
    try:
        with Path(path).open("rb") as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1024)
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a Parquet file: {error}") from error


def _json_records(path: PathLike, bad_row: BadRow) -> Iterator[tuple[str, Any]]:
    with open_text(path) as file:
        lines = iter(lambda: file.readline(MAX_RECORD_CHARS), "")
        # The name does not tell: a .json file may hold JSON Lines.
        if _are_json_lines(islice(filter(str.strip, lines), 10)):
            file.seek(0)
            yield from json_lines(file, bad_row)
            return
        file.seek(0)
        text = read_whole(file, path, MAX_FILE_BYTES, " Save it as JSON Lines.")
    if not text.strip():
        return
    document = parse_json(text, path)
    for number, record in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"record {number}", record


def _are_json_lines(first_lines: Iterable[str]) -> bool:
    for line in first_lines:
        if line.lstrip().startswith("[") or line.rstrip().endswith(("{", "[")):
            return False
        with suppress(ValueError, RecursionError):
            if not line.startswith((" ", "\t")) or line.lstrip().startswith("{"):
                json.loads(line)
                return True
    return False
