"""JSON Lines files whose writer may be killed in the middle of a line."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from promptflow_icl.files import as_data_error


def json_lines(file: IO[bytes]) -> Iterator[tuple[int, int, Any]]:
    """Each line's number, offset and value. The value of a half-written line is None."""
    offset = 0
    for number, line in enumerate(file, 1):
        # Without its end, the last line may be still being written.
        if line.endswith(b"\n") and line.strip():
            try:
                value = json.loads(line)
            except ValueError:
                value = None
            yield number, offset, value
        offset += len(line)


def end_last_line(path: Path) -> bool:
    """Call before appending, so that no line is joined to a half-written one. True if one was."""
    if not (path.is_file() and path.stat().st_size):
        return False
    with as_data_error(path), path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n" and bool(file.write(b"\n"))
