"""A segment: a folder of passages with their terms and vectors, which never changes."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.index.dense import DENSE, Dense
from promptflow_icl.index.layout import SegmentInfo
from promptflow_icl.index.postings import Postings, write_postings
from promptflow_icl.index.store import Store
from promptflow_icl.index.vectors import VECTORS, StoredVectors
from promptflow_icl.progress import progress


class Segment:
    """A segment as one state sees it. Opening it raises ValueError or OSError if it is damaged."""

    def __init__(
        self, path: Path, info: SegmentInfo, index_folder: Path, dimension: int, device: str | None
    ) -> None:
        self.path, self.info = path, info
        for name, (size, _) in info.files.items():
            if (path / name).stat().st_size != size:
                raise ValueError(f"{name} has another size than it had")
        self.store = Store(path, index_folder)
        self.postings = Postings(path, index_folder)
        records = StoredVectors.read(path / VECTORS, dimension).records
        if not len(self.store) == len(self.postings.lengths) == len(records) - 1:
            raise ValueError("its files hold different numbers of passages")
        self.stored_vectors = StoredVectors(records, self.store.entries["text"])
        self.vectors = records["vector"][1:]
        self.dense = Dense(path / DENSE, self.vectors, device)
        # The state's row for each position, or -1 for a passage that has been deleted.
        self.rows = np.full(len(self.store), -1, np.int32)
        # A mark for each passage that is not deleted, or None if none is.
        self.live: Any = None

    def __len__(self) -> int:
        return len(self.store)

    def verify(self, since_ns: int) -> None:
        """Read every byte of the files that have been touched since then."""
        for name, (_, checksum) in self.info.files.items():
            file = self.path / name
            if file.stat().st_ctime_ns > since_ns and _crc32(file) != checksum:
                raise ValueError(f"{name} has changed")


def finish_segment(path: Path, store: Store, faiss: str) -> SegmentInfo:
    """Write the postings of a segment that has all its other files, and describe it."""
    metadata_keys: set[str] = set()

    def chunks() -> Iterator[Chunk]:
        with progress("Indexing", len(store)) as advance:
            for number, chunk in enumerate(store.chunks(range(len(store))), 1):
                metadata_keys.update(chunk.passage.metadata)
                yield chunk
                if number % 1000 == 0:
                    advance(1000)

    write_postings(path, chunks())
    files = {file.name: (file.stat().st_size, _crc32(file)) for file in sorted(path.iterdir())}
    return SegmentInfo(
        name=path.name, faiss=faiss, metadata_keys=sorted(metadata_keys), files=files
    )


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
