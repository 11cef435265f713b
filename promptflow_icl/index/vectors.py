"""Files of vectors, keyed by the text embedded, so that no text is embedded twice.

A file is a run of (vector, key) records. The first holds the vector of a fixed text, which tells
whether an embedder is still the one that wrote the rest.
"""

import hashlib
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from promptflow_icl.progress import progress
from promptflow_icl.types import Embedder, Vectors

Rows: TypeAlias = Sequence[int]

_BATCH = 512


def text_key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]


def fingerprint(embedder: Embedder) -> Vectors:
    vector: Vectors = embedder.embed_queries(["Which 3 rivers flow through São Paulo?"])[0]
    return vector


def same_embedder(records: Any, mark: Vectors) -> bool:
    return len(records) > 0 and same_vector(records["vector"][0], mark)


def same_vector(one: Vectors, other: Vectors) -> bool:
    # The margin lets the same weights pass on other hardware and in bfloat16.
    return one.shape == other.shape and bool(np.linalg.norm(one - other) < 0.1)


def read_vectors(path: Path, dimension: int) -> Any:
    """The whole records of a file, memory-mapped. A kill may have left part of one more."""
    layout = _layout(dimension)
    count = path.stat().st_size // layout.itemsize if path.exists() else 0
    return np.asarray(np.memmap(path, layout, "r", shape=count)) if count else np.empty(0, layout)


def write_vectors(
    path: Path,
    keys: Sequence[bytes],
    embed: Callable[[Sequence[Rows]], Generator[tuple[Rows, Vectors], None, None]],
    mark: Vectors,
    *,
    earlier: Any,
    journal: Path,
) -> int:
    """Write a vector for each key, and give the number of rows that had to be embedded.

    Vectors come from the `earlier` records, else from the journal, which new ones join at once.
    `embed` may give its batches in any order.
    """
    layout = _layout(len(mark))
    header = np.array([(mark, bytes(16))], layout)
    kept = earlier if earlier is not None and same_embedder(earlier, mark) else header
    noted = read_vectors(journal, len(mark))
    noted = noted if same_embedder(noted, mark) else noted[:0]
    # A key's place counts through `kept`, and on through the journal.
    places = {key: at for at, key in enumerate(kept["key"].tolist() + noted["key"].tolist())}
    missing = list({key: row for row, key in enumerate(keys) if key not in places}.values())
    batches = [missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)]
    with (
        journal.open("ab") as file,
        progress("Embedding", len(missing)) as advance,
        closing(embed(batches)) as embedded,
    ):
        file.truncate(noted.nbytes)
        file.write(b"" if len(noted) else header.tobytes())
        end = len(kept) + max(len(noted), 1)
        for rows, vectors in embedded:
            batch = np.empty(len(rows), layout)
            batch["vector"], batch["key"] = vectors, [keys[row] for row in rows]
            file.write(batch.tobytes())
            file.flush()
            os.fsync(file.fileno())
            places.update((keys[row], end + at) for at, row in enumerate(rows))
            end += len(rows)
            advance(len(rows))
    noted = read_vectors(journal, len(mark))
    with path.open("wb") as file:
        file.write(header.tobytes())
        for start in range(0, len(keys), 16 * _BATCH):
            wanted = np.array([places[key] for key in keys[start : start + 16 * _BATCH]])
            old = wanted < len(kept)
            batch = np.empty(len(wanted), layout)
            batch[old], batch[~old] = kept[wanted[old]], noted[wanted[~old] - len(kept)]
            file.write(batch.tobytes())
    return len(missing)


def _layout(dimension: int) -> Any:
    # The key comes last, so that a record cut short by a power failure has none.
    return np.dtype([("vector", "<f2", (dimension,)), ("key", "V16")])
