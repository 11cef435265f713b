"""Finding the sources of an index that has moved. No file is opened, and no folder listed."""

import os
from collections.abc import Collection
from pathlib import Path

from promptflow_icl.errors import DataError
from promptflow_icl.index.manifest import Manifest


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
    root = Path(source)
    # A name counts from the source, or from a folder above it.
    paths = {base / name for name in names for base in (root, *root.parents)}
    return sum(path.is_relative_to(root) and os.path.isfile(path) for path in paths)  # noqa: PTH113
