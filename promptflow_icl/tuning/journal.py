"""Finished work, kept line by line so that a killed job resumes."""

import json
from pathlib import Path
from typing import Any

from promptflow_icl.errors import DataError
from promptflow_icl.files import append_json, naming


class Journal(dict[str, Any]):
    """JSON data by name. With no path, it is kept in memory only."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        if path and path.exists():
            with naming(path), path.open("rb+") as file:
                content = file.read()
                # Without its end, the last line was being written when the process died.
                file.truncate(whole := content.rfind(b"\n") + 1)
            try:
                self.update(map(json.loads, content[:whole].splitlines()))
            except (ValueError, TypeError) as error:
                raise DataError(f"{path} is damaged. Delete it to start again.") from error

    def add(self, name: str, data: Any) -> None:
        self[name] = data
        if self._path:
            append_json(self._path, [name, data])
