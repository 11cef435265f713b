"""Reading and writing files, with errors that name the file."""

import json
import os
import shutil
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any, TypeAlias

import tomli

from promptflow_icl.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 1_000_000_000
MAX_TOML_BYTES = 2_000_000

_PART_CHARS = 1_000_000
_PACKAGE = Path(__file__).parent


def bundled(name: str) -> Path:
    """A path under programs/, templates/ or indexes/, in a wheel or in a checkout."""
    packed = _PACKAGE / "bundled"
    return (packed if packed.is_dir() else _PACKAGE.parent) / name


@contextmanager
def as_data_error(path: PathLike) -> Iterator[None]:
    """Report a failure to read or write inside the block as a DataError about `path`."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise DataError(f"{path} is nested too deeply: hundreds of levels.") from error
    except (EOFError, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged: {error}.") from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}.") from error


def read_text(path: PathLike, most: int = MAX_FILE_BYTES) -> str:
    with as_data_error(path), Path(path).open(encoding="utf-8-sig") as file:
        return read_whole(file, path, most)


def read_whole(file: IO[str], path: PathLike, most: int, advice: str = "") -> str:
    size, parts = Path(path).stat().st_size, list[str]()
    # A compressed file or a device holds more than its size says.
    while size <= most and (part := file.read(_PART_CHARS)):
        size = max(size, len(parts) * _PART_CHARS + len(part))
        parts.append(part)
    if size > most:
        raise DataError(f"{path} is over the limit of {most // 10**6:,} MB.{advice}")
    return "".join(parts)


def unzip(content: bytes, suffixes: tuple[str, ...], max_megabytes: int) -> dict[str, bytes]:
    """The parts of a zip file that end in one of `suffixes`, unless they unpack to too much."""
    with zipfile.ZipFile(BytesIO(content)) as archive:
        parts = [part for part in archive.infolist() if part.filename.lower().endswith(suffixes)]
        if (size := sum(part.file_size for part in parts)) > max_megabytes * 10**6:
            raise DataError(
                f"too large: it unpacks to {size / 10**6:,.0f} MB, "
                f"and the limit is {max_megabytes} MB. Split it."
            )
        # With a size, reading stops there even if the part is larger than the archive says.
        return {part.filename: archive.open(part).read(part.file_size + 1) for part in parts}


def zipped(parts: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[str]]:
    """Write a file and put it in place in one step: a crash leaves the old one or the new one."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}.{threading.get_ident()}.tmp")
    with as_data_error(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
                if target.is_file():  # A private file stays private.
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


def append_json(path: Path, value: Any) -> None:
    """One line, all in ASCII: some readers also end a line at U+2028."""
    with as_data_error(path), path.open("a", encoding="ascii") as file:
        file.write(json.dumps(value) + "\n")


def parse_json(text: str, path: PathLike) -> Any:
    with as_data_error(path):
        try:
            return json.loads(text)
        except ValueError as error:
            raise DataError(f"{path} is not valid JSON: {error}.") from error


def read_toml(path: PathLike) -> dict[str, Any]:
    with as_data_error(path):
        try:
            table = tomli.loads(read_text(path, MAX_TOML_BYTES))
            repr(table)  # Fails on a number too long for any message or prompt.
        except ValueError as error:
            raise DataError(f"{path} is not valid TOML: {error!s:.500}.") from error
    return table


def read_versioned(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    """A JSON file that this package wrote, once its `format` and `version` are checked."""
    document = parse_json(read_text(path), path)
    if not isinstance(document, dict) or document.get("format") != kind:
        raise DataError(f"{path} is not a {kind}.")
    check_version(path, document.get("version"), version)
    return document


def check_version(path: PathLike, found: Any, newest: int) -> None:
    if type(found) is not int or not 1 <= found < 10**9:
        raise DataError(f"{path} has no valid format version: it must be a number such as 1.")
    if found > newest:
        raise DataError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade promptflow_icl."
        )
