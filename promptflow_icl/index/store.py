"""Passages on disk, in SQLite, with their links and the files that they came from."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from promptflow_icl.documents.chunk import Chunk, Skipped
from promptflow_icl.index.links import title_key
from promptflow_icl.index.manifest import damaged
from promptflow_icl.index.vectors import text_key
from promptflow_icl.plain import encodable
from promptflow_icl.types import Passage

# The file is a draft until the manifest names it, so it needs no journal.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE passages (row INTEGER PRIMARY KEY, title_key, ends, id, title, text, source, metadata);
CREATE TABLE anchors (anchor, row);
CREATE TABLE files (name, digest, start, stop, skipped);
"""
_INDEXES = """
CREATE INDEX titled ON passages (title_key) WHERE title_key != '';
CREATE INDEX anchored ON anchors (anchor, row);
"""
_PASSAGE = "id, title, text, source, metadata"


@dataclass(frozen=True)
class StoredFile:
    """What reading one file gave: its rows, and what was left out."""

    digest: str
    rows: range
    skipped: tuple[Skipped, ...] = ()


class StoreWriter:
    """Fills a new store. Rows count from 0 in the order added."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._db.executescript(_SCHEMA)
        self.keys: list[bytes] = []
        self.on_progress: Callable[[int], None] | None = None

    def add(self, chunks: Iterable[Chunk]) -> range:
        """Add all the chunks, or none if reading them fails."""
        start = len(self.keys)
        try:
            self._db.executemany(
                "INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(self._values, chunks)
            )
        except Exception:
            self._db.execute("DELETE FROM passages WHERE row >= ?", [start])
            del self.keys[start:]
            raise
        return range(start, len(self.keys))

    def _values(self, chunk: Chunk) -> tuple[object, ...]:
        passage = chunk.passage
        self.keys.append(text_key(encodable(str(passage))))
        if self.on_progress and len(self.keys) % 100 == 0:
            self.on_progress(100)
        ends = _dump([chunk.anchors, chunk.links]) if chunk.anchors or chunk.links else None
        metadata = _dump(dict(passage.metadata)) if passage.metadata else None
        texts = map(encodable, (passage.id, passage.title, passage.text, passage.source))
        key = encodable(title_key(passage.title))
        return len(self.keys) - 1, key, ends, *texts, metadata

    def record(self, name: str, file: StoredFile) -> None:
        skipped = json.dumps([[item.source, item.reason] for item in file.skipped])
        values = json.dumps(name), file.digest, file.rows.start, file.rows.stop, skipped
        self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?)", values)

    def finish(self) -> None:
        linked = self._db.execute("SELECT row, ends FROM passages WHERE ends IS NOT NULL")
        anchors = ((anchor, row) for row, ends in linked for anchor in json.loads(ends)[0])
        self._db.executemany("INSERT INTO anchors VALUES (?, ?)", anchors)
        self._db.executescript(_INDEXES)

    def close(self) -> None:
        self._db.close()


class Store:
    """A written store. Any thread may read it, even after an update has deleted its file."""

    def __init__(self, path: Path) -> None:
        self._folder, self._lock = path.parent.parent, threading.Lock()
        with self._reading():
            address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
            self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
            weakref.finalize(self, self._db.close)
            self._db.execute("PRAGMA trusted_schema = OFF")
            # A view is a stranger's SQL, which may run for ever.
            if self._db.execute("SELECT 1 FROM sqlite_master WHERE type = 'view'").fetchone():
                raise ValueError("passages.db holds a view")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise damaged(self._folder, error) from error

    def __len__(self) -> int:
        with self._reading():
            (last,) = self._db.execute("SELECT max(row) FROM passages").fetchone()
            return 0 if last is None else int(last) + 1

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        query = f"SELECT {_PASSAGE} FROM passages WHERE row = ?"
        with self._reading():
            return [_passage(*self._db.execute(query, [int(row)]).fetchone()) for row in rows]

    def chunks(self, rows: range) -> Iterator[Chunk]:
        query = f"SELECT ends, {_PASSAGE} FROM passages WHERE row >= ? AND row < ? ORDER BY row"
        for start in rows[::1024]:
            with self._reading():
                found = self._db.execute(query, [start, min(start + 1024, rows.stop)])
                chunks = [
                    Chunk(_passage(*fields), *map(tuple, json.loads(ends) if ends else ()))
                    for ends, *fields in found
                ]
            yield from chunks

    def files(self) -> dict[str, StoredFile]:
        with self._reading():
            return {
                json.loads(name): StoredFile(
                    digest, range(start, stop), tuple(Skipped(*item) for item in json.loads(lost))
                )
                for name, digest, start, stop, lost in self._db.execute("SELECT * FROM files")
            }

    def titled(self, keys: Sequence[str], limit: int, allowed: Any) -> dict[str, list[int]]:
        rows = "FROM passages WHERE title_key = {} AND title_key != ''"
        # Most n-grams of a text are no title, and one query tells which are.
        query = f"SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 {rows.format('value')})"
        with self._reading():
            titles = [key for (key,) in self._db.execute(query, [json.dumps(list(keys))])]
        found = ((key, self._first(rows.format("?"), key, limit, allowed)) for key in titles)
        return {key: first for key, first in found if first}

    def anchored(self, anchor: str, limit: int, allowed: Any) -> list[int]:
        return self._first("FROM anchors WHERE anchor = ?", anchor, limit, allowed)

    def _first(self, among: str, value: str, limit: int, allowed: Any) -> list[int]:
        query = f"SELECT row {among} ORDER BY row"
        with self._reading(), closing(self._db.execute(query, [value])) as rows:
            return list(islice((row for (row,) in rows if allowed is None or allowed[row]), limit))


def _dump(value: object) -> str:
    return encodable(json.dumps(value, ensure_ascii=False, default=str))


def _passage(id: str, title: str, text: str, source: str, metadata: str | None) -> Passage:
    fields = json.loads(metadata) if metadata else {}
    return Passage(id=id, title=title, text=text, source=source, metadata=fields)
