"""Replies kept on disk, in SQLite."""

import contextlib
import hashlib
import json
import os
import sqlite3
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from promptflow_icl.errors import DataError, Error
from promptflow_icl.files import PathLike, as_data_error
from promptflow_icl.lm.backend import Backend
from promptflow_icl.types import ModelInfo, Prompt, Reply, Request, Usage

_APPLICATION_ID = int.from_bytes(b"ICL1")
_REPLY = TypeAdapter(Reply)
_inherited: list[sqlite3.Connection] = []


class ReplyStore:
    """The cache file. Threads and processes can share it."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).expanduser()
        with as_data_error(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._open()
        except sqlite3.Error as error:
            raise DataError(f"{path} cannot be the cache: {error}. Name another file.") from None

    def _open(self) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        self._db.text_factory = bytes  # A damaged entry may not be UTF-8.
        self._close = weakref.finalize(self, self._db.close)
        self._process = os.getpid()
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
            # A damaged entry is a miss, and the fresh reply replaces it.
            with contextlib.suppress(ValidationError):
                reply = _REPLY.validate_json(stored, strict=True)
                if reply.completions:
                    return replace(reply, usage=Usage(), cached=True)
        return None

    def put(self, key: bytes, reply: Reply) -> None:
        if all((s.text.strip() or s.tool_calls) and not s.cut for s in reply.completions):
            self._execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, _as_json(reply))

    def delete(self, key: bytes) -> None:
        self._execute("DELETE FROM replies WHERE key = ?", key)

    def close(self) -> None:
        if self._process == os.getpid():
            with self._lock:
                self._close()

    def _execute(self, query: str, *values: object) -> list[tuple[bytes]]:
        try:
            if self._process != os.getpid():
                # SQLite's locks do not pass to a forked child, which must not even close the file.
                self._close.detach()
                _inherited.append(self._db)
                self._open()
            with self._lock:
                return self._db.execute(query, values).fetchall() if self._close.alive else []
        except sqlite3.Error as error:
            # A full disk must not lose a reply that has been paid for.
            warnings.warn(f"The cache {self._path} is not working: {error}.", stacklevel=1)
            return []


class CachedLM(Backend):
    """Answers a request that it has seen before, to the last parameter, from the store."""

    def __init__(self, inner: Backend, store: ReplyStore) -> None:
        self.inner, self.url = inner, inner.url
        self._store = store

    def __repr__(self) -> str:
        return f"<cached {self.inner!r}>"

    @property
    def info(self) -> ModelInfo:
        return self.inner.info

    @property
    def provider(self) -> str:
        return self.inner.provider

    @property
    def concurrency(self) -> int:
        return self.inner.concurrency

    @property
    def options(self) -> Mapping[str, Any]:
        return self.inner.options

    def identify(self) -> Future[str]:
        return self.inner.identify()

    def count_tokens(self, prompt: Prompt, /) -> int:
        return self.inner.count_tokens(prompt)

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        outer: Future[Reply] = Future()
        try:
            identity = self.identity
        except Error as error:
            outer.set_exception(error)
            return outer
        key = self._key(identity, request)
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
                    self.identify().add_done_callback(store)

        def store(now: Future[str]) -> None:
            try:  # Stored first, so that a caller who exits at once loses nothing.
                # If the weights were swapped meanwhile, it is not known whose reply this is.
                if not (now.cancelled() or now.exception()) and now.result() == identity:
                    self._store.put(key, inner.result())
            finally:
                with contextlib.suppress(InvalidStateError):
                    outer.set_result(inner.result())

        inner = self.inner.submit(request, on_text)
        outer.add_done_callback(lambda _: inner.cancel())
        inner.add_done_callback(settle)
        return outer

    def forget(self, request: Request, /) -> None:
        with contextlib.suppress(Error):  # The caller has an error of its own to report.
            self._store.delete(self._key(self.identity, request))

    def close(self) -> None:
        self.inner.close()
        self._store.close()

    def _key(self, identity: str, request: Request) -> bytes:
        return hashlib.sha256(_as_json([self.url, identity, request]).encode()).digest()


def _as_json(value: object) -> str:
    return json.dumps(
        value, default=lambda own: dict(own) if isinstance(own, Mapping) else vars(own)
    )
