"""Replies kept on disk, in SQLite."""

import contextlib
import hashlib
import json
import sqlite3
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import Any

from promptflow_icl.errors import DataError, Error
from promptflow_icl.files import PathLike, naming
from promptflow_icl.lm.backend import Backend
from promptflow_icl.types import Completion, ModelInfo, Prompt, Reply, Request

_APPLICATION_ID = int.from_bytes(b"ICL1")


class ReplyStore:
    """The cache file. Threads and processes can share it."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).expanduser()
        self._lock = threading.Lock()
        with naming(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            self._close = weakref.finalize(self, self._db.close)
            self._claim()
        except sqlite3.Error as error:
            raise DataError(f"{path} cannot be the cache: {error}. Name another file.") from None

    def _claim(self) -> None:
        [(owner, tables)] = self._db.execute(
            "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        )
        if tables and owner != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is a database of something else")
        self._db.executescript(
            f"PRAGMA application_id = {_APPLICATION_ID};"
            "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT) WITHOUT ROWID;"
            "PRAGMA synchronous = NORMAL"
        )
        # This fails at once, with no wait, if another process is making the same switch.
        with contextlib.suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA journal_mode = WAL")

    def get(self, key: bytes) -> Reply | None:
        for (stored,) in self._execute("SELECT reply FROM replies WHERE key = ?", key):
            samples, notes = json.loads(stored)
            completions = (Completion(text, logprobs=tuple(scores)) for text, scores in samples)
            return Reply(tuple(completions), cached=True, notes=tuple(notes))
        return None

    def put(self, key: bytes, reply: Reply) -> None:
        if all(sample.text.strip() and not sample.cut for sample in reply.completions):
            stored = json.dumps([[(s.text, s.logprobs) for s in reply.completions], reply.notes])
            self._execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, stored)

    def close(self) -> None:
        with self._lock:
            self._close()

    def _execute(self, query: str, *values: object) -> list[tuple[str]]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall() if self._close.alive else []
        except sqlite3.Error as error:
            # A full disk must not lose a reply that has been paid for.
            warnings.warn(f"The cache {self._path} is not working: {error}.", stacklevel=1)
            return []


class CachedLM(Backend):
    """Answers a request that it has seen before, to the last parameter, from the store."""

    def __init__(self, inner: Backend, store: ReplyStore) -> None:
        self.inner = inner
        self._store = store

    def __repr__(self) -> str:
        return f"<cached {self.inner!r}>"

    @property
    def info(self) -> ModelInfo:
        return self.inner.info

    @property
    def identity(self) -> str:
        return self.inner.identity

    @property
    def options(self) -> Mapping[str, Any]:
        return self.inner.options

    def count_tokens(self, prompt: Prompt, /) -> int:
        return self.inner.count_tokens(prompt)

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        outer: Future[Reply] = Future()
        try:
            key = hashlib.sha256(ascii((self.identity, request)).encode()).digest()
        except Error as error:
            outer.set_exception(error)
            return outer
        if reply := self._store.get(key):
            if on_text is not None:
                on_text(reply.completions[0].text)
            outer.set_result(reply)
            return outer

        def settle(inner: Future[Reply]) -> None:
            with contextlib.suppress(InvalidStateError):
                if inner.cancelled():
                    outer.cancel()
                elif error := inner.exception():
                    outer.set_exception(error)
                else:
                    try:  # Stored first, so that a caller who exits at once loses nothing.
                        self._store.put(key, inner.result())
                    finally:
                        outer.set_result(inner.result())

        inner = self.inner.submit(request, on_text)
        outer.add_done_callback(lambda _: inner.cancel())
        inner.add_done_callback(settle)
        return outer

    def close(self) -> None:
        self.inner.close()
        self._store.close()
