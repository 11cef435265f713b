"""A run's folder: its settings, and one record an example."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.core.trace import plain
from promptflow_icl.errors import DataError
from promptflow_icl.files import naming, read_versioned, write_text

FORMAT, VERSION = "promptflow_icl run", 1
SETTINGS, RECORDS = "run.json", "records.jsonl"

Record: TypeAlias = dict[str, Any]


def read_run(folder: Path) -> Iterator[Record]:
    """The records, in the order in which they ended."""
    path = folder / RECORDS
    if not path.exists():
        return
    with naming(path), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            # Without its end, the last line was being written when the process died.
            if not line.endswith(b"\n") or not line.strip():
                continue
            try:
                record = json.loads(line)
                record["id"], record["scores"], record["example"]
            except (ValueError, KeyError, TypeError) as error:
                raise DataError(
                    f"{path}, line {number} is not a record. Delete that line to run it again."
                ) from error
            yield record


@contextmanager
def open_run(
    folder: Path, settings: Mapping[str, Any], examples: Mapping[str, str]
) -> Iterator[Callable[[Record], None]]:
    """Start or resume a run, and give the function that adds a record.

    `examples` maps ids to digests. Records of failures are dropped, so that they are tried again.
    """
    import filelock

    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise DataError(f"Another run is writing to {folder}.") from error
    with lock:
        resumes(folder, settings)
        if (folder / RECORDS).exists():
            _keep_finished(folder, examples)
        document = {"format": FORMAT, "version": VERSION, "settings": plain(settings)}
        write_text(folder / SETTINGS, json.dumps(document, ensure_ascii=False, indent=1) + "\n")

        def add(record: Record) -> None:
            with naming(folder / RECORDS), (folder / RECORDS).open("ab") as file:
                file.write(_line(record))

        yield add


def _line(record: Record) -> bytes:
    # All ASCII, as some readers also end a line at U+2028.
    return json.dumps(record).encode() + b"\n"


def resumes(folder: Path, settings: Mapping[str, Any]) -> bool:
    """Whether the folder holds finished work. If so, it must agree with each setting given."""
    if not (folder / SETTINGS).exists():
        if taken := [name for name in (RECORDS, "predictions.json") if (folder / name).exists()]:
            raise DataError(f"{folder} holds a {taken[0]} of another kind. Choose another folder.")
        return False
    earlier = read_versioned(folder / SETTINGS, FORMAT, VERSION).get("settings", {})
    if all(record.get("error") for record in read_run(folder)):
        return False
    given = {key: earlier.get(key) for key in settings}
    if changes := list(_differences(given, plain(settings))):
        raise DataError(
            f"{folder} holds a run with other settings ({'; '.join(changes[:4])}). "
            "Choose another folder, or delete this one."
        )
    return True


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{name} {key}".strip())
    elif old != new:
        yield f"{name} was {old!s:.60}, and is now {new!s:.60}"


def _keep_finished(folder: Path, examples: Mapping[str, str]) -> None:
    records, draft = folder / RECORDS, folder / f".{RECORDS}.tmp"
    with naming(records):
        try:
            with draft.open("wb") as file:
                for record in read_run(folder):
                    if record.get("error"):
                        continue
                    if examples.get(record["id"]) != record["example"]:
                        raise DataError(
                            f"{folder} holds a run on other examples: '{record['id']}' has changed "
                            "or is not among these. Choose another folder, or delete this one."
                        )
                    file.write(_line(record))
            draft.replace(records)
        finally:
            draft.unlink(missing_ok=True)
