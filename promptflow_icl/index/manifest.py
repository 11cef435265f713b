"""An index's folder: the manifest, the state that it names, and the one writer's lock.

A state is a subfolder that never changes. An update writes a new one beside it and then replaces
the manifest, so at every moment the folder holds one whole index.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import filelock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from promptflow_icl.documents.chunk import Skipped
from promptflow_icl.errors import DataError, IndexUnusable
from promptflow_icl.files import check_version, naming, parse_json, read_text, write_text
from promptflow_icl.index.embedding import Kind, Role
from promptflow_icl.index.recipe import Recipe

FORMAT = 1
MANIFEST = "icl-index.json"
JOURNAL = "unfinished-vectors.bin"
_LOCK = ".icl-index.lock"
_STATE = r"state-[0-9a-f]{16}"
_DRAFT = rf"\.{re.escape(MANIFEST)}\..+\.tmp"


class Manifest(BaseModel):
    """What an index holds, and how it was made."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    state: str = Field(pattern=f"^{_STATE}$")
    passages: int
    # Where the index was, and how many files each source had, when it was last written.
    location: str
    files: list[int]
    recipe: Recipe
    embedder_kind: Kind
    dimension: int = Field(gt=0)
    prefixes: dict[Role, str]
    normalisation: Literal["l2"] = "l2"
    chunk_tokens: int
    faiss: str
    metadata_keys: list[str]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Report:
    """What a build or an update did. A passage whose text changed is both removed and added."""

    passages: int
    added: int
    removed: int
    embedded: int
    skipped: tuple[Skipped, ...]


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, or None if no build there has finished."""
    path = folder / MANIFEST
    with naming(path):
        refuse_links(path)
        if not path.is_file():
            return None
    fields = parse_json(text := read_text(path), path)
    check_version(path, fields.get("format") if isinstance(fields, dict) else None, FORMAT)
    if fields == {"format": FORMAT}:
        return None
    try:
        return Manifest.model_validate_json(text)
    except ValidationError as error:
        raise damaged(folder, f"{MANIFEST} is not a manifest") from error


def require_manifest(folder: Path) -> Manifest:
    if manifest := read_manifest(folder):
        return manifest
    if (folder / MANIFEST).exists():
        raise DataError(f"The build in {folder} has not finished. Run it again to resume it.")
    raise DataError(f"{folder} holds no index. Build one: icl index build SOURCE --out {folder}")


def damaged(folder: Path, cause: object) -> IndexUnusable:
    return IndexUnusable(
        f"The index in {folder} is damaged ({cause}). Delete it and build it again."
    )


def refuse_links(path: Path) -> None:
    """Through a link, a stranger's index could read or overwrite a file of the user's."""
    if path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir())):
        raise DataError(f"{path} is a link or a device. If you trust the index, copy it: cp -rL.")
    for entry in path.iterdir() if path.is_dir() else ():
        refuse_links(entry)


@contextmanager
def writing(folder: Path, *, private: bool) -> Iterator[None]:
    """Be the folder's one writer. On the way in and out, remove states that nothing names."""
    with naming(folder):
        names = [entry.name for entry in folder.iterdir()] if folder.exists() else []
        if MANIFEST not in names and any(n != _LOCK and not re.match(_DRAFT, n) for n in names):
            raise DataError(f"{folder} has files and is not an index. Give a new or empty folder.")
        read_manifest(folder)
        for name in (_LOCK, JOURNAL):
            refuse_links(folder / name)
        folder.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / _LOCK).acquire(timeout=2)
        except filelock.Timeout:
            raise DataError(f"Another build is writing {folder}. Try again after it.") from None
        with lock:
            if not (folder / MANIFEST).exists():
                # This claims the folder: a killed build may resume, and no source includes it.
                write_text(folder / MANIFEST, f'{{"format": {FORMAT}}}\n')
            _sweep(folder)
            try:
                yield
            finally:
                _sweep(folder)


def publish(folder: Path, manifest: Manifest) -> None:
    """Make the manifest's state the index, once all of it is safely on disk."""
    state = folder / manifest.state
    _sync(*state.rglob("*"), state, folder)
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")
    _sync(folder)
    (folder / JOURNAL).unlink(missing_ok=True)


def _sync(*paths: Path) -> None:
    for path in paths if os.name == "posix" else ():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _sweep(folder: Path) -> None:
    manifest = read_manifest(folder)
    for entry in folder.iterdir():
        if re.fullmatch(_STATE, entry.name) and not (manifest and entry.name == manifest.state):
            shutil.rmtree(entry, ignore_errors=True)
        elif re.fullmatch(_DRAFT, entry.name):
            entry.unlink()
