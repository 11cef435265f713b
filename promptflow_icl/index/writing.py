"""Changing an index's folder: the one writer's lock, who may read it, publishing and sweeping."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from promptflow_icl.errors import DataError, IndexUnusable
from promptflow_icl.files import as_data_error, write_text
from promptflow_icl.index.layout import SEGMENT_NAME, read_layout
from promptflow_icl.index.manifest import (
    FORMAT,
    JOURNAL,
    MANIFEST,
    STATE_NAME,
    Manifest,
    read_manifest,
    refuse_links,
    usable_manifest,
)

_LOCK = ".icl-index.lock"
_DRAFT = rf"\.{re.escape(MANIFEST)}\..+\.tmp"
_OURS = "|".join([STATE_NAME, SEGMENT_NAME, _DRAFT, re.escape(_LOCK), re.escape(JOURNAL)])


def new_state(folder: Path) -> Path:
    return folder / f"state-{secrets.token_hex(8)}"


@contextmanager
def writing(folder: Path) -> Iterator[Path]:
    """Be the folder's one writer, with a scratch folder. What no state names is swept away."""
    with as_data_error(folder):
        names = [entry.name for entry in folder.iterdir()] if folder.exists() else []
        if MANIFEST not in names and not all(re.fullmatch(_OURS, name) for name in names):
            raise DataError(f"{folder} has files and is not an index. Give a new or empty folder.")
        usable_manifest(folder)  # A newer format is refused before anything is written.
        for name in (_LOCK, JOURNAL):
            refuse_links(folder / name)
        folder.mkdir(0o700, parents=True, exist_ok=True)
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
                (scratch := new_state(folder)).mkdir(0o700)
                yield scratch
            finally:
                _sweep(folder)


def publish(folder: Path, manifest: Manifest, *, closed_to: int = 0) -> None:
    """Make the manifest's state the index, once all of it is safely on disk.

    The folder first loses the permissions in `closed_to`. Its new files get those that it keeps.
    """
    if (mode := stat.S_IMODE(folder.stat().st_mode)) & closed_to:
        folder.chmod(mode := mode & ~closed_to)
    state = folder / manifest.state
    parts = [state, *(folder / segment.name for segment in read_layout(state).segments)]
    for path in [*(file for part in parts for file in part.iterdir()), *parts, folder / MANIFEST]:
        _set_mode(path, mode if path.is_dir() else mode & 0o666)
        _sync(path)
    _sync(folder)
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=2) + "\n")
    _sync(folder)
    (folder / JOURNAL).unlink(missing_ok=True)


def _set_mode(path: Path, mode: int) -> None:
    if stat.S_IMODE(path.stat().st_mode) != mode:
        # In a shared index it may be another user's. The folder's own mode guards it anyway.
        with suppress(PermissionError):
            path.chmod(mode)


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _sweep(folder: Path) -> None:
    try:
        manifest, named = read_manifest(folder), []
        if manifest:
            refuse_links(state := folder / manifest.state)
            segments = read_layout(state).segments if manifest.format == FORMAT else []
            named = [manifest.state, *(segment.name for segment in segments)]
    except (IndexUnusable, OSError, ValueError):
        return  # Its vectors may yet serve the build that mends it.
    for entry in folder.iterdir():
        if re.fullmatch(f"{STATE_NAME}|{SEGMENT_NAME}", entry.name) and entry.name not in named:
            shutil.rmtree(entry, ignore_errors=True)
        elif re.fullmatch(_DRAFT, entry.name):
            entry.unlink()
