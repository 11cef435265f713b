"""Reading and writing files, with errors that name the file."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.errors import DataError, needs_extra

PathLike: TypeAlias = str | os.PathLike[str]

_PACKAGE = Path(__file__).parent


def bundled(name: str) -> Path:
    """A path under programs/, templates/ or indexes/, in a wheel or in a checkout."""
    packed = _PACKAGE / "bundled"
    return (packed if packed.is_dir() else _PACKAGE.parent) / name


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Report a failure to read or write inside the block as a DataError about `path`."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        limit = sys.getrecursionlimit()
        raise DataError(f"{path} is nested too deeply: the limit is about {limit}.") from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}.") from error


def read_text(path: PathLike) -> str:
    with naming(path):
        return Path(path).read_text(encoding="utf-8-sig")


def write_text(path: PathLike, text: str) -> None:
    """Replace the file in one step, so that a crash leaves the old one or the new one."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    with naming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def read_records(path: PathLike) -> Iterator[tuple[str, Any]]:
    """Each record of a JSON, JSON Lines or Parquet file, after its place: "line 3", "record 3".

    JSON Lines and Parquet are streamed. A JSON document that is not a list is one record.
    """
    with naming(path):
        if Path(path).suffix.lower() == ".parquet":
            yield from _parquet_records(path)
        else:
            yield from _json_records(path)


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


def _json_records(path: PathLike) -> Iterator[tuple[str, Any]]:
    with Path(path).open(encoding="utf-8-sig") as file:
        streaming = False
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                # The name does not tell: a .json file may hold JSON Lines.
                if not streaming and line.lstrip().startswith("["):
                    break
                record = json.loads(line)
            except ValueError as error:
                if not streaming:
                    break
                cause = getattr(error, "msg", error)
                raise DataError(f"{path}, line {number}: not valid JSON ({cause}).") from error
            streaming = True
            yield f"line {number}", record
        else:
            return
    document = parse_json(read_text(path), path)
    for number, record in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"record {number}", record


def parse_json(text: str, path: PathLike) -> Any:
    with naming(path):
        try:
            return json.loads(text)
        except ValueError as error:
            raise DataError(f"{path} is not valid JSON: {error}.") from error
