"""The files that an index was built from: where they are now, and whether they have changed."""

import hashlib
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from promptflow_icl.errors import DataError
from promptflow_icl.index.layout import StoredFile
from promptflow_icl.index.manifest import Manifest

DIGEST_LENGTH = 32
# A file's times may be as coarse as this, so a second change within it could leave them the same.
_CLOCK_STEP_NS = 2 * 10**9


def digest_and_stamp(path: Path, known: StoredFile | None) -> tuple[str, str]:
    """The file's digest, and a stamp that changes when it does. A known stamp spares hashing."""
    status = path.stat()
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    if known is not None and known.stamp == stamp:
        return known.digest, stamp
    settled = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) > _CLOCK_STEP_NS
    with path.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    return digest[:DIGEST_LENGTH], stamp if settled else ""


def unchanged_file(sources: list[str], name: str, known: StoredFile) -> Path | None:
    """The file of that name, if it still holds what was indexed."""
    for source in sources:
        for path in _files_named(Path(source), [name]):
            with suppress(OSError):
                # The name may be a stranger's, and the file may have become a link.
                inside = path.resolve().is_relative_to(Path(source).resolve())
                if inside and digest_and_stamp(path, known)[0] == known.digest:
                    return path
    return None


def locate_sources(folder: Path, manifest: Manifest, names: Collection[str]) -> list[str]:
    """Where the manifest's sources are now: they may have moved with the index."""
    if str(folder) == manifest.location:
        return manifest.recipe.sources
    located = []
    for source in manifest.recipe.sources:
        moved = os.path.normpath(folder / os.path.relpath(source, manifest.location))
        shared = _likeness(moved, names)
        located.append(moved if shared and shared >= _likeness(source, names) else source)
    return located


def check_sources(
    folder: Path, manifest: Manifest, sources: list[str], names: Collection[str]
) -> None:
    """Or an index from elsewhere would take in whatever the user has at its sources' paths."""
    for source, had in zip(sources, manifest.files, strict=False):
        if had and str(folder) != manifest.location and not _likeness(source, names):
            raise DataError(
                f"{folder} has moved, and {source} holds none of its files. Name its sources, and "
                f"it keeps its vectors: icl index build SOURCE --out {folder}"
            )


def _likeness(source: str, names: Collection[str]) -> int:
    """How many of the files that an index names are in the source."""
    return sum(1 for _ in _files_named(Path(source), names))


def _files_named(source: Path, names: Collection[str]) -> Iterator[Path]:
    # A name counts from the source, or from a folder above it.
    paths = {base / name for name in names for base in (source, *source.parents)}
    return (path for path in paths if path.is_relative_to(source) and os.path.isfile(path))  # noqa: PTH113
