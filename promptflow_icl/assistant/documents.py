"""An assistant's documents: any retriever, or a folder whose index follows it in the background."""

import hashlib
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from mimetypes import guess_type
from pathlib import Path

from filelock import BaseFileLock, FileLock

from promptflow_icl.errors import DataError, IndexUnusable
from promptflow_icl.files import PathLike, as_data_error
from promptflow_icl.index.errors import SourceUnavailable
from promptflow_icl.index.index import Index
from promptflow_icl.index.manifest import MANIFEST
from promptflow_icl.progress import in_background
from promptflow_icl.types import Passage, Retriever

_PAUSE_SECONDS, _LONGEST_PAUSE = 1.0, 30.0
# Looking for changes in a large folder takes at most a tenth of the time.
_PAUSE_PER_LOOK = 10
# A question waits this long for an update. After that it does without the files that changed.
_WAIT_SECONDS = 3.0


class Documents:
    """What an assistant and its page can tell of a retriever. Only an index lists its documents."""

    def __init__(self, retriever: Retriever) -> None:
        self.retriever = retriever
        self._index = retriever if isinstance(retriever, Index) else None
        self.name = self._index.path.name if self._index is not None else ""

    def search(self, query: str, k: int, /) -> list[Passage]:
        return self.retriever.search(query, k)

    def corrected(self, query: str) -> str:
        """The query without its slips of the keyboard. "uninstall" is none for "install"."""
        if self._index is None:
            return query
        typed, right = query.split(" "), self._index.corrected(query).split(" ")
        pairs = zip(typed, right, strict=True)
        return " ".join(old if old[2:].endswith(new) else new for old, new in pairs)

    def names(self) -> list[str]:
        return [] if self._index is None else list(filter(None, self._index.sources()))

    def passages(self, source: str) -> list[Passage]:
        return [] if self._index is None else self._index.passages(source)

    def file(self, source: str) -> Path | None:
        return None if self._index is None else self._index.file_of(source)

    def check(self) -> None:
        """Raise IndexUnusable if the documents cannot be read now."""


class WatchedFolder(Documents):
    """Its index is in the user's cache folder. A file that has changed since is never given."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder = folder.resolve()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "promptflow_icl"
        name = f"{folder.name[:40]}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
        self._place, self._lock = cache / name, FileLock(cache / f"{name}.lock")
        with self._locked():
            self.index = Index.build(folder, self._place)
        super().__init__(self.index)
        self.name = folder.name
        self._unavailable: SourceUnavailable | None = None
        self._is_damaged = False
        self._told: set[object] = set()
        self._tell_skipped()
        self._watcher = _Watcher(self._update)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """A worker on Ray watches the folder for itself."""
        return WatchedFolder, (self._folder,)

    def search(self, query: str, k: int, /) -> list[Passage]:
        self._watcher.wait()
        try:
            found = self.index.search(query, k)
        except IndexUnusable:
            # An update that finds no change would not notice the damage.
            self._is_damaged = True
            self._watcher.hurry()
            found = self.index.search(query, k)
        if self._unavailable or len(self._current(found)) < len(found):
            self._watcher.hurry()
            self.check()
            # More than k, as the passages of a file that is still being read must be left out.
            found = self._current(self.index.search(query, 4 * k))[:k]
        return found

    def _current(self, passages: list[Passage]) -> list[Passage]:
        current = set(filter(self.index.is_current, {passage.source for passage in passages}))
        return [passage for passage in passages if passage.source in current]

    def names(self) -> list[str]:
        self.check()
        return super().names()

    def passages(self, source: str) -> list[Passage]:
        if not self.index.is_current(source):
            self._watcher.hurry()
        self.check()
        return self._current(super().passages(source))

    def check(self) -> None:
        if problem := self._unavailable:
            raise SourceUnavailable(*problem.args)

    def _locked(self) -> BaseFileLock:
        with as_data_error(cache := self._place.parent):
            # It holds a copy of the documents' text, which may be private.
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._lock

    def _update(self) -> bool:
        """Tells whether anything changed."""
        try:
            with self._locked():
                changed = self._update_or_mend()
        except SourceUnavailable as error:
            self._unavailable = error
            return False
        except Exception as error:  # The watcher must outlive whatever one update meets.
            self._unavailable = None
            if str(error) not in self._told:
                self._told.add(str(error))
                warnings.warn(f"New and changed files are left out for now. {error}", stacklevel=1)
            return False
        self._unavailable = None
        self._tell_skipped()
        return changed

    def _update_or_mend(self) -> bool:
        if not self._is_damaged and (self._place / MANIFEST).is_file():
            with suppress(IndexUnusable):  # If the folder is unavailable, a build says so too.
                report = self.index.update()
                return bool(report.added or report.removed)
        Index.build(self._folder, self._place)
        self._is_damaged = False
        return True

    def _tell_skipped(self) -> None:
        new = [each for each in self.index.info.skipped if each not in self._told]
        self._told.update(new)
        # Nearly every folder has pictures, and nobody expects them to be read.
        new = [each for each in new if not str(guess_type(each.source)[0]).startswith("image/")]
        if new:
            listed = "; ".join(f"{each.source}, {each.reason.rstrip('.')}" for each in new[:3])
            more = f"; and {len(new) - 3} more: icl index info {self.index.path}"
            warnings.warn(f"Not indexed: {listed}{more if new[3:] else ''}", stacklevel=2)


class _Watcher:
    """Calls a method again and again on a thread, which ends when the method's object is dropped.

    It polls, since network drives and containers' mounts send no events.
    """

    def __init__(self, update: Callable[[], bool]) -> None:
        self._update = weakref.WeakMethod(update)
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._state = threading.Condition()
        self._is_wanted = False
        self._running_since: float | None = None
        threading.Thread(target=self._run, name="icl-watcher", daemon=True).start()

    def hurry(self) -> None:
        """Update now, and wait for that."""
        with self._state:
            self._is_wanted = True
            self._state.notify_all()
        self.wait()

    def wait(self) -> None:
        """Wait for an update that is due or under way, unless it has already proved slow."""
        if self._process != os.getpid():  # A server that forks its workers leaves threads behind.
            self._start()
        with self._state:
            spent = time.monotonic() - (self._running_since or time.monotonic())
            self._state.wait_for(
                lambda: not (self._is_wanted or self._running_since), _WAIT_SECONDS - spent
            )

    def _run(self) -> None:
        in_background.set(True)
        pause = _PAUSE_SECONDS
        while True:
            with self._state:
                self._state.wait_for(lambda: self._is_wanted, pause)
                self._is_wanted, self._running_since = False, (started := time.monotonic())
            if (update := self._update()) is None:
                return
            look = 0.0 if update() else time.monotonic() - started
            del update
            pause = min(max(_PAUSE_SECONDS, _PAUSE_PER_LOOK * look), _LONGEST_PAUSE)
            with self._state:
                self._running_since = None
                self._state.notify_all()


def open_documents(given: Retriever | PathLike) -> Documents:
    """A retriever, the index at a path, or else the folder of documents there."""
    if not isinstance(given, str | os.PathLike):
        return Documents(given)
    if not (path := Path(given).expanduser()).exists():
        raise DataError(f"{path}: no such folder. Give an index, or a folder of documents.")
    opened = Documents(Index.open(path)) if (path / MANIFEST).is_file() else WatchedFolder(path)
    if isinstance(opened.retriever, Index) and not len(opened.retriever):
        raise DataError(f"{path} has no documents that can be read. See docs/documents.md.")
    return opened
