"""Reading a run's folder, and claiming a folder for one writer."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.lines import json_lines
from promptflow_icl.files import as_data_error, read_versioned, write_text
from promptflow_icl.plain import plain

# Version 2 added the plan, and lets a later record replace an earlier one with the same id.
FORMAT, VERSION = "promptflow_icl run", 2
MANIFEST, RECORDS, REPLIES, EARLIER = "run.json", "records.jsonl", "replies.jsonl", "earlier"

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


@dataclass(frozen=True)
class Manifest:
    """What run.json holds."""

    settings: dict[str, Any]
    version: int = 1
    # How many examples the run was given. Format 1 and a server's traces do not say.
    planned: int | None = None
    # Tells these results from those that a rerun puts in their place.
    id: str | None = None

    @property
    def program(self) -> str | None:
        """In format 1, the program is the first of the steps."""
        steps = self.settings.get("step")
        first_step = next(iter(steps), None) if isinstance(steps, dict) else None
        return self.settings.get("program") or first_step


def read_manifest(folder: Path, kind: str = FORMAT) -> Manifest:
    if not (path := folder / MANIFEST).is_file():
        raise DataError(f"{folder} holds no run. Give a folder that --out or out= wrote.")
    found = read_versioned(path, kind, VERSION if kind == FORMAT else 1)
    if not isinstance(found.get("settings"), dict):
        raise DataError(f"{path} is damaged: it has no settings.")
    if not isinstance(found.get("planned"), int | None):
        raise DataError(f"{path} is damaged: 'planned' is not a whole number.")
    return Manifest(found["settings"], found["version"], found.get("planned"), found.get("id"))


def holds_run(folder: Path) -> bool:
    """Searches and experiments have a run.json too, and no records."""
    return (folder / MANIFEST).is_file() and (folder / RECORDS).is_file()


def write_manifest(folder: Path, manifest: Manifest, kind: str = FORMAT) -> None:
    given = {key: value for key, value in asdict(manifest).items() if value is not None}
    document = {"format": kind, "version": manifest.version, **given}
    write_text(folder / MANIFEST, json.dumps(document, ensure_ascii=False, indent=1) + "\n")


def read_run(folder: Path, *, warn: bool = False) -> Iterator[Record]:
    """The last record of each example, in the order in which they ended.

    They are those of one moment, even while a run is writing. A half-written line is left out.
    """
    if not (path := folder / RECORDS).is_file():
        return
    with as_data_error(path), path.open("rb") as file:
        offsets: dict[str, int] = {}
        for number, offset, record in json_lines(file):
            if record is None:
                if warn:
                    warnings.warn(f"{path}, line {number} is cut short. Left out.", stacklevel=2)
            elif _is_record(record):
                offsets[record["id"]] = offset
            else:
                raise DataError(
                    f"{path}, line {number} is not a record. Delete that line to run it again."
                )
        for offset in sorted(offsets.values()):
            file.seek(offset)
            yield json.loads(file.readline())


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and all(
        name in value and isinstance(value[name], kind) for name, kind in _FIELDS.items()
    )


def read_results(folder: Path, manifest: Manifest) -> Iterator[Record]:
    """The records that went with this manifest, even if a rerun has since set them aside."""
    for place in (folder, *(path.parent for path in folder.glob(f"{EARLIER}/*/{MANIFEST}"))):
        if read_manifest(place).id == manifest.id:
            return read_run(place)
    raise DataError(f"{folder} no longer holds the records of this result.")


def locked(folder: Path) -> AbstractContextManager[Any]:
    import filelock

    with as_data_error(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            return filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise DataError(f"Another run is writing to {folder}.") from error


@contextmanager
def claimed(
    folder: Path, kind: str, settings: Mapping[str, Any], free: Sequence[str] = ()
) -> Iterator[None]:
    """Be the one writer of a folder that is empty, or has the same settings but for the `free`."""
    with locked(folder):
        if (folder / MANIFEST).exists():
            earlier = read_manifest(folder, kind).settings
            fixed = plain({key: value for key, value in settings.items() if key not in free})
            if changes := list(_differences({key: earlier.get(key) for key in fixed}, fixed)):
                raise DataError(
                    f"{folder} holds a run with other settings ({'; '.join(changes[:4])}). "
                    "Choose another folder, or delete this one."
                )
        elif any(not path.name.startswith(".") for path in folder.iterdir()):
            raise DataError(f"{folder} holds other files. Choose a new or empty folder.")
        write_manifest(folder, Manifest(plain(settings)), kind)
        yield


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{name} {key}".strip())
    elif old != new:
        yield f"{name} was {old!s:.60}, and is now {new!s:.60}"
