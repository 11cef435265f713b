"""Files of vectors, keyed by the text embedded, so that no text is embedded twice.

A file is a run of records. The first holds the probe: the vector of a fixed text, which tells
whether an embedder is still the one that wrote the rest.
"""

import os
import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from promptflow_icl.index.arrays import mapped
from promptflow_icl.progress import progress
from promptflow_icl.types import Embedder, Vectors

Positions: TypeAlias = Sequence[int]
# Embeds batches of passages, and may give them back in any order.
EmbedBatches: TypeAlias = Callable[
    [Sequence[Positions]], Generator[tuple[Positions, Vectors], None, None]
]

VECTORS = "vectors.bin"
COPIED_AT_ONCE = 8192
_BATCH = 512


class StoredVectors(NamedTuple):
    """A file's records, and the keys of all but the probe: a copy that is quicker to scan."""

    records: Any
    keys: Any

    @classmethod
    def read(cls, path: Path, dimension: int) -> "StoredVectors":
        layout = record_type(dimension)
        records = mapped(path, layout) if path.exists() else np.empty(0, layout)
        return cls(records, records["key"][1:])

    def are_from(self, probe: Vectors) -> bool:
        return len(self.records) > 0 and same_vector(self.records["vector"][0], probe)

    def places(self, wanted: Any) -> dict[int, int]:
        """The record of each wanted key that is here and undamaged."""
        found = (np.flatnonzero(np.isin(self.keys, wanted)) + 1).tolist()
        keys, checksums = self.records["key"], self.records["checksum"]
        return {keys.item(at): at for at in found if _checksum(self.records, at) == checksums[at]}


def probe_of(embedder: Embedder) -> Vectors:
    vector: Vectors = embedder.embed_queries(["Which 3 rivers flow through São Paulo?"])[0]
    return vector


def same_vector(one: Vectors, other: Vectors) -> bool:
    # The margin lets the same weights pass on other hardware and in bfloat16.
    return one.shape == other.shape and bool(np.linalg.norm(one - other) < 0.1)


def record_type(dimension: int) -> Any:
    return np.dtype([("vector", "<f2", (dimension,)), ("key", "<u8"), ("checksum", "<u8")])


def as_records(vectors: Vectors, keys: Any) -> bytes:
    records = np.empty(len(vectors), record_type(vectors.shape[1]))
    records["vector"], records["key"] = vectors, keys
    records["checksum"] = [_checksum(records, at) for at in range(len(records))]
    return records.tobytes()


def write_vectors(
    path: Path,
    keys: Any,
    embed: EmbedBatches,
    probe: Vectors,
    *,
    earlier: Sequence[StoredVectors],
    journal: Path,
) -> int:
    """Write a vector for each key, and give the number of texts that had to be embedded.

    Vectors come from the `earlier` files, else from the journal, which new ones join at once.
    """
    header = as_records(probe[None], 0)
    if not StoredVectors.read(journal, len(probe)).are_from(probe):
        journal.touch(0o600)
        journal.write_bytes(header)
    files = [file for file in earlier if file.are_from(probe)]
    file_of, places = np.full(len(keys), -1), np.zeros(len(keys), np.int64)

    def look_in(number: int, file: StoredVectors) -> None:
        lacking = np.flatnonzero(file_of < 0)
        found = file.places(keys[lacking])
        places[lacking] = [found.get(key, 0) for key in keys[lacking].tolist()]
        file_of[lacking[places[lacking] > 0]] = number

    for number, file in enumerate([*files, noted := StoredVectors.read(journal, len(probe))]):
        look_in(number, file)
    lacking = np.flatnonzero(file_of < 0)
    missing = np.sort(lacking[np.unique(keys[lacking], return_index=True)[1]]).tolist()
    _embed_into(journal, noted.records.nbytes, missing, keys, embed)
    files.append(StoredVectors.read(journal, len(probe)))
    look_in(len(files) - 1, files[-1])
    if (file_of < 0).any():
        raise OSError(f"{journal.name} did not keep what was written to it")

    with path.open("wb") as out:
        out.write(header)
        for start in range(0, len(keys), COPIED_AT_ONCE):
            part = slice(start, start + COPIED_AT_ONCE)
            batch = np.empty(len(keys[part]), record_type(len(probe)))
            for number, file in enumerate(files):
                own = file_of[part] == number
                batch[own] = file.records[places[part][own]]
            out.write(batch.data)
    return len(missing)


def _embed_into(
    journal: Path, whole_bytes: int, missing: Positions, keys: Any, embed: EmbedBatches
) -> None:
    batches = [missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)]
    with (
        journal.open("ab") as file,
        progress("Embedding", len(missing)) as advance,
        closing(embed(batches)) as embedded,
    ):
        file.truncate(whole_bytes)
        for positions, vectors in embedded:
            file.write(as_records(vectors, keys[positions]))
            file.flush()
            os.fsync(file.fileno())
            advance(len(positions))


def _checksum(records: Any, at: int) -> int:
    return zlib.crc32(records[at : at + 1].tobytes()[:-8])
