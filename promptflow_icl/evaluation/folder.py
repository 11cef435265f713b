"""A run's folder: its settings, and one record an example."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.errors import DataError
from promptflow_icl.files import append_json, naming, read_versioned, replacing, write_text
from promptflow_icl.plain import plain

FORMAT, VERSION = "promptflow_icl run", 1
SETTINGS, RECORDS = "run.json", "records.jsonl"

Record: TypeAlias = dict[str, Any]
_FIELDS: dict[str, type] = {
    "id": str,
    "position": int,
    "example": str,
    "inputs": dict,
    "scores": dict,
    "expected": object,
    "prediction": object,
}


def read_settings(folder: Path, kind: str = FORMAT) -> dict[str, Any]:
    if not (folder / SETTINGS).is_file():
        raise DataError(f"{folder} holds no run. Give a folder that --out or out= wrote.")
    settings = read_versioned(folder / SETTINGS, kind, VERSION).get("settings")
    if not isinstance(settings, dict):
        raise DataError(f"{folder / SETTINGS} is damaged: it has no settings.")
    return settings


def read_run(folder: Path) -> Iterator[Record]:
    """The records, in the order in which they ended."""
    path = folder / RECORDS
    if not path.is_file():
        return
    with naming(path), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            # Without its end, the last line was being written when the process died.
            if not line.endswith(b"\n") or not line.strip():
                continue
            try:
                record = json.loads(line)
                if not all(isinstance(record[name], kind) for name, kind in _FIELDS.items()):
                    raise TypeError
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
    with _locked(folder):
        resumes(folder, settings)
        if (folder / RECORDS).exists():
            _keep_finished(folder, examples)
        _write_settings(folder, FORMAT, settings)
        yield functools.partial(append_json, folder / RECORDS)


@contextmanager
def claimed(
    folder: Path, kind: str, settings: Mapping[str, Any], free: Sequence[str] = ()
) -> Iterator[None]:
    """Be the one writer of a folder that is empty, or has the same settings but for the `free`."""
    with _locked(folder):
        if (folder / SETTINGS).exists():
            earlier = read_settings(folder, kind)
            _refuse_changes(folder, earlier, {k: v for k, v in settings.items() if k not in free})
        elif any(not path.name.startswith(".") for path in folder.iterdir()):
            raise DataError(f"{folder} holds other files. Choose a new or empty folder.")
        _write_settings(folder, kind, settings)
        yield


def _locked(folder: Path) -> AbstractContextManager[Any]:
    import filelock

    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            return filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise DataError(f"Another run is writing to {folder}.") from error


def _write_settings(folder: Path, kind: str, settings: Mapping[str, Any]) -> None:
    document = {"format": kind, "version": VERSION, "settings": plain(settings)}
    write_text(folder / SETTINGS, json.dumps(document, ensure_ascii=False, indent=1) + "\n")


def resumes(folder: Path, settings: Mapping[str, Any]) -> bool:
    """Whether the folder holds finished work. If so, it must agree with each setting given."""
    if not (folder / SETTINGS).exists():
        if taken := [name for name in (RECORDS, "predictions.json") if (folder / name).exists()]:
            raise DataError(f"{folder} holds a {taken[0]} of another kind. Choose another folder.")
        return False
    earlier = read_settings(folder)
    if all(record.get("error") for record in read_run(folder)):
        return False
    _refuse_changes(folder, earlier, settings)
    return True


def _refuse_changes(folder: Path, earlier: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    given = {key: earlier.get(key) for key in settings}
    if changes := list(_differences(given, plain(settings))):
        raise DataError(
            f"{folder} holds a run with other settings ({'; '.join(changes[:4])}). "
            "Choose another folder, or delete this one."
        )


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{name} {key}".strip())
    elif old != new:
        yield f"{name} was {old!s:.60}, and is now {new!s:.60}"


def _keep_finished(folder: Path, examples: Mapping[str, str]) -> None:
    with replacing(folder / RECORDS) as file:
        for record in read_run(folder):
            if record.get("error"):
                continue
            if examples.get(record["id"]) != record["example"]:
                raise DataError(
                    f"{folder} holds a run on other examples: '{record['id']}' has changed "
                    "or is not among these. Choose another folder, or delete this one."
                )
            file.write(json.dumps(record) + "\n")
