"""An index's folder, and the manifest that names its current state.

    icl-index.json    the manifest
    state-*/          which passages of which segments are the index, and their files (layout.py)
    segment-*/        passages, terms and vectors (segment.py)

Nothing but the manifest ever changes. An update writes a new state, with at most one new segment,
and then replaces the manifest, so at every moment the folder holds one whole index.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from promptflow_icl.documents.chunk import Skipped
from promptflow_icl.errors import DataError, IndexUnusable
from promptflow_icl.files import MAX_FILE_BYTES, as_data_error, check_version
from promptflow_icl.index.embedding import Kind, Role
from promptflow_icl.index.errors import damaged
from promptflow_icl.index.recipe import Recipe

FORMAT = 2
MANIFEST = "icl-index.json"
JOURNAL = "unfinished-vectors.bin"
STATE_NAME = r"state-[0-9a-f]{16}"


class Manifest(BaseModel):
    """What an index holds, and how it was made."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    state: str = Field(pattern=f"^{STATE_NAME}$")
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
    # The version of the file readers. When it changes, every file is read again.
    readers: str = "1"
    # The type of the largest segment's FAISS index.
    faiss: str = "Flat"
    metadata_keys: list[str] = []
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
    with as_data_error(path):
        refuse_links(path)
        if not path.is_file():
            return None
        content = path.read_bytes() if path.stat().st_size <= MAX_FILE_BYTES else b""
    try:
        fields = from_json(content)
        if (
            isinstance(fields, dict)
            and type(version := fields.get("format")) is int
            and version > 0
        ):
            check_version(path, version, FORMAT)
            return None if fields == {"format": version} else Manifest.model_validate_json(content)
    except ValueError as error:
        raise damaged(folder, f"{MANIFEST} is not a manifest") from error
    raise damaged(folder, f"{MANIFEST} has no valid format version")


def usable_manifest(folder: Path) -> Manifest | None:
    """The same, and None for one that is damaged, which a build replaces."""
    with suppress(IndexUnusable):
        return read_manifest(folder)
    return None


def require_manifest(folder: Path) -> Manifest:
    if manifest := read_manifest(folder):
        return manifest
    if (folder / MANIFEST).exists():
        raise DataError(f"The build in {folder} has not finished. Run it again to resume it.")
    raise DataError(f"{folder} holds no index. Build one: icl index build SOURCE --out {folder}")


def refuse_links(path: Path) -> None:
    """Through a link, a stranger's index could read or overwrite a file of the user's."""
    if path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir())):
        raise DataError(f"{path} is a link or a device. If you trust the index, copy it: cp -rL.")
    for entry in path.iterdir() if path.is_dir() else ():
        refuse_links(entry)
