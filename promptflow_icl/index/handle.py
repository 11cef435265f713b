"""An open index's hold on its folder, which moves on to each state that is published."""

from __future__ import annotations

import os
import threading
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.errors import DataError
from promptflow_icl.index.embedding import TextEmbedder
from promptflow_icl.index.manifest import FORMAT, MANIFEST, require_manifest

if TYPE_CHECKING:
    from promptflow_icl.index.snapshot import Snapshot

# Converting this many passages from an older format takes a few seconds.
_SLOW_TO_CONVERT = 20_000


@dataclass
class Handle:
    """An index shares this with its views."""

    path: Path
    embedder: TextEmbedder | None
    device: str | None
    # One for each process: a forked child may inherit a lock that is held.
    _locks: dict[int, threading.Lock] = field(default_factory=dict)
    _opened: tuple[object, Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            while True:
                stamp = self._stamp()
                if self._opened is not None and stamp in (self._opened[0], None):
                    return self._opened[1]
                try:
                    self._opened = stamp, self._open()
                except DataError:
                    # An update may have swept that state away since the manifest was read.
                    if self._stamp() == stamp:
                        raise

    def _open(self) -> Snapshot:
        from promptflow_icl.index.snapshot import Snapshot

        manifest = require_manifest(self.path)
        if manifest.format < FORMAT and manifest.passages > _SLOW_TO_CONVERT:
            warnings.warn(
                f"{self.path} has an older format, and is converted each time that it is opened. "
                f"To convert it for good: icl index compact {self.path}",
                stacklevel=2,
            )
        return Snapshot(self.path, manifest, self.embedder, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on Ray opens the folder for itself."""
        return Handle, (self.path, self.embedder, self.device)

    def _stamp(self) -> object:
        try:
            status = (self.path / MANIFEST).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size
