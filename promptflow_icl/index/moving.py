"""Finding the sources of an index that has moved. No file is opened, and no folder listed."""

import os
from collections.abc import Collection
from pathlib import Path

from promptflow_icl.index.manifest import Manifest


def locate_sources(folder: Path, manifest: Manifest, names: Collection[str]) -> list[str]:
    """Where the manifest's sources are now: they may have moved with the index."""
    if str(folder) == manifest.location:
        return manifest.recipe.sources
    located = []
    for source in manifest.recipe.sources:
        moved = os.path.normpath(folder / os.path.relpath(source, manifest.location))
        shared = likeness(moved, names)
        located.append(moved if shared and shared >= likeness(source, names) else source)
    return located


def likeness(source: str, names: Collection[str]) -> int:
    """How many of the files that an index names are in the source."""
    root = Path(source)
    # A name counts from the source, or from a folder above it.
    paths = {base / name for name in names for base in (root, *root.parents)}
    return sum(path.is_relative_to(root) and os.path.isfile(path) for path in paths)  # noqa: PTH113
