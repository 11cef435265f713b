"""A state's own two files: which passages of which segments are its rows, and whose they are.

Both are JSON in gzip, whose checksum shows any damage.
"""

import gzip
import zlib
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, ValidationError

from promptflow_icl.documents.chunk import Skipped
from promptflow_icl.files import MAX_FILE_BYTES

T = TypeVar("T")

LAYOUT, FILES = "layout.json.gz", "files.json.gz"
SEGMENT_NAME = r"segment-[0-9a-f]{16}"


class SegmentInfo(BaseModel):
    name: str = Field(pattern=f"^{SEGMENT_NAME}$")
    faiss: str
    metadata_keys: list[str]
    # The size and CRC-32 of each of its files.
    files: dict[Annotated[str, Field(pattern=r"^[a-z]+\.[a-z]+$")], tuple[int, int]]


class Layout(BaseModel):
    segments: list[SegmentInfo] = Field(min_length=1, max_length=255)
    # The rows in order, as runs: a segment's number, a first position in it, and a length.
    runs: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]


class StoredFile(NamedTuple):
    """What reading one file gave. Its rows follow those of the file before it."""

    # Empty, if the file is to be read again whatever it holds.
    digest: str
    # The file's size, times and inode. While they stay the same, the digest holds.
    stamp: str
    passages: NonNegativeInt
    skipped: tuple[Skipped, ...] = ()


StoredFiles: TypeAlias = dict[str, StoredFile]

_LAYOUT, _FILES = TypeAdapter(Layout), TypeAdapter(StoredFiles)


def write_state(state: Path, layout: Layout, files: StoredFiles) -> None:
    state.mkdir(0o700)
    for name, content in {
        LAYOUT: _LAYOUT.dump_json(layout),
        FILES: _FILES.dump_json(files),
    }.items():
        (state / name).write_bytes(gzip.compress(content, compresslevel=1, mtime=0))


def read_layout(state: Path) -> Layout:
    return _unpacked((state / LAYOUT).read_bytes(), _LAYOUT, LAYOUT)


def parse_files(packed: bytes) -> StoredFiles:
    return _unpacked(packed, _FILES, FILES)


def row_ranges(files: StoredFiles) -> dict[str, range]:
    ranges, start = {}, 0
    for name, file in files.items():
        ranges[name] = range(start, start := start + file.passages)
    return ranges


def _unpacked(packed: bytes, shape: TypeAdapter[T], name: str) -> T:
    try:
        unzip = zlib.decompressobj(wbits=31)
        content = unzip.decompress(packed, MAX_FILE_BYTES)
        return shape.validate_json(content if unzip.eof else b"")
    except (zlib.error, ValidationError) as error:
        raise ValueError(f"{name} cannot be read") from error
