"""An index of a folder of documents that keeps itself up to date."""

import hashlib
import os
import shutil
import time
import warnings
from contextlib import suppress
from mimetypes import guess_type
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from promptflow_icl.errors import DataError, IndexUnusable
from promptflow_icl.files import PathLike, naming
from promptflow_icl.index.index import Index
from promptflow_icl.index.manifest import MANIFEST, read_manifest
from promptflow_icl.types import Passage

_LEAST_PAUSE = 1.0
# Looking for changes in a large folder takes at most a tenth of the time.
_PAUSE_PER_LOOK = 10


def open_documents(path: PathLike) -> "Index | Documents":
    """The index at `path`, or else one of the documents there."""
    path = Path(path).expanduser()
    opened = Index.open(path) if (path / MANIFEST).is_file() else Documents(path)
    if not len(opened.index if isinstance(opened, Documents) else opened):
        raise DataError(f"{path} has no documents that can be read. See docs/documents.md.")
    return opened


class Documents:
    """Looks for changed files before a search. The index is in the user's cache folder."""

    def __init__(self, folder: Path) -> None:
        if not folder.exists():
            raise DataError(f"{folder}: no such folder. Give an index, or a folder of documents.")
        folder = folder.resolve()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "promptflow_icl"
        name = f"{folder.name[:40]}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
        self._folder, self._place = folder, cache / name
        self._next_look = 0.0
        self._skipped: set[object] = set()
        with self._lock(blocking=True):
            self._update()

    @property
    def fingerprint(self) -> str:
        return self.index.fingerprint

    def search(self, query: str, k: int, /) -> list[Passage]:
        if time.monotonic() > self._next_look:
            if not self._folder.exists():
                raise IndexUnusable(f"{self._folder} is gone. Is its drive mounted?")
            try:
                # While one thread or process updates, the others search the index as it was.
                with suppress(Timeout), self._lock(blocking=False):
                    self._update()
            except DataError as error:
                self._next_look = time.monotonic() + _PAUSE_PER_LOOK * _LEAST_PAUSE
                warnings.warn(f"Searching the documents as they last were. {error}", stacklevel=2)
        return self.index.search(query, k)

    def _lock(self, *, blocking: bool) -> BaseFileLock:
        with naming(cache := self._place.parent):
            # It holds a copy of the documents' text, which may be private.
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(f"{self._place}.lock", blocking=blocking)

    def _update(self) -> None:
        started = time.monotonic()
        try:
            is_sound = read_manifest(self._place) or (self._place / MANIFEST).exists()
        except DataError:
            is_sound = False
        if not is_sound:
            shutil.rmtree(self._place, ignore_errors=True)
        try:
            self.index = Index.build(self._folder, self._place)
        except IndexUnusable:
            # An index refuses to lose all its files at once. This one is only a copy, and must.
            shutil.rmtree(self._place)
            self.index = Index.build(self._folder, self._place)
        changed = (report := self.index.report) and (report.added or report.removed)
        look = 0.0 if changed else time.monotonic() - started
        self._next_look = time.monotonic() + max(_LEAST_PAUSE, _PAUSE_PER_LOOK * look)
        self._tell_skipped()

    def _tell_skipped(self) -> None:
        new = [each for each in self.index.info.skipped if each not in self._skipped]
        self._skipped.update(new)
        # Nearly every folder has pictures, and nobody expects them to be read.
        new = [each for each in new if not str(guess_type(each.source)[0]).startswith("image/")]
        if new:
            listed = "; ".join(f"{each.source}, {each.reason.rstrip('.')}" for each in new[:3])
            more = f"; and {len(new) - 3} more: icl index info {self.index.path}"
            warnings.warn(f"Not indexed: {listed}{more if new[3:] else ''}", stacklevel=2)
