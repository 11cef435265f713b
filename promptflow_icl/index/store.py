"""Passages on disk, in SQLite, with their links and the files that they came from."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from promptflow_icl.index.document import Chunk, Skipped
from promptflow_icl.index.embedders import well_formed
from promptflow_icl.index.links import title_key
from promptflow_icl.index.vectors import text_key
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
        self.keys.append(text_key(well_formed(str(passage))))
        if self.on_progress and len(self.keys) % 100 == 0:
            self.on_progress(100)
        ends = _dump([chunk.anchors, chunk.links]) if chunk.anchors or chunk.links else None
        metadata = _dump(dict(passage.metadata)) if passage.metadata else None
        texts = map(well_formed, (passage.id, passage.title, passage.text, passage.source))
        key = well_formed(title_key(passage.title))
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
        address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("PRAGMA trusted_schema = OFF")
        self._lock = threading.Lock()
        self._fetch("SELECT 1 FROM passages LIMIT 1")

    def _fetch(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        query = f"SELECT {_PASSAGE} FROM passages WHERE row = ?"
        return [_passage(*self._fetch(query, int(row))[0]) for row in rows]

    def chunks(self, rows: range) -> Iterator[Chunk]:
        query = f"SELECT ends, {_PASSAGE} FROM passages WHERE row >= ? AND row < ? ORDER BY row"
        for start in rows[::1024]:
            for ends, *fields in self._fetch(query, start, min(start + 1024, rows.stop)):
                yield Chunk(_passage(*fields), *map(tuple, json.loads(ends) if ends else ()))

    def files(self) -> dict[str, StoredFile]:
        return {
            json.loads(name): StoredFile(
                digest, range(start, stop), tuple(Skipped(*item) for item in json.loads(skipped))
            )
            for name, digest, start, stop, skipped in self._fetch("SELECT * FROM files")
        }

    def title_keys(self, keys: Sequence[str]) -> list[str]:
        """Those of the keys that some passage has. Most n-grams of a text are no title."""
        query = (
            "SELECT value FROM json_each(?) WHERE EXISTS "
            "(SELECT 1 FROM passages WHERE title_key = value AND title_key != '')"
        )
        with self._lock:
            return [key for (key,) in self._db.execute(query, [json.dumps(list(keys))])]

    def titled(self, key: str, limit: int, allowed: Any) -> list[int]:
        query = "SELECT row FROM passages WHERE title_key = ? AND title_key != '' ORDER BY row"
        return self._first(query, well_formed(key), limit, allowed)

    def anchored(self, anchor: str, limit: int, allowed: Any) -> list[int]:
        query = "SELECT row FROM anchors WHERE anchor = ? ORDER BY row"
        return self._first(query, anchor, limit, allowed)

    def _first(self, query: str, value: str, limit: int, allowed: Any) -> list[int]:
        with self._lock:
            cursor = self._db.execute(query, [value])
            rows = list(
                islice((row for (row,) in cursor if allowed is None or allowed[row]), limit)
            )
            cursor.close()
        return rows


def _dump(value: object) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, default=str))


def _passage(id: str, title: str, text: str, source: str, metadata: str | None) -> Passage:
    fields = json.loads(metadata) if metadata else {}
    return Passage(id=id, title=title, text=text, source=source, metadata=fields)
