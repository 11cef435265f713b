"""Arrays in flat files. A mapped file stays readable after an update has deleted it."""

import hashlib
import mmap
from pathlib import Path
from typing import Any

import numpy as np


def mapped(path: Path, dtype: Any) -> Any:
    """The whole items of a file, read-only. A kill may have left part of one more."""
    with path.open("rb") as file:
        size = path.stat().st_size
        content = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b""
    return np.frombuffer(content, dtype, size // np.dtype(dtype).itemsize)


def hash64(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def top(scores: Any, rows: Any, k: int) -> list[tuple[int, float]]:
    """The k best rows with their scores. The lower row wins a tie, as in every build."""
    if len(scores) > k:
        reach = scores >= np.partition(scores, -k)[-k]
        scores, rows = scores[reach], rows[reach]
    best = np.lexsort((rows, -scores))[:k]
    return list(zip(rows[best].tolist(), scores[best].tolist(), strict=True))
