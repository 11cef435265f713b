"""Converts an index of format 1, whose state was one SQLite, one vector and one FAISS file."""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from promptflow_icl.documents.chunk import Chunk, Skipped
from promptflow_icl.index.dense import DENSE
from promptflow_icl.index.layout import Layout, StoredFile, StoredFiles, write_state
from promptflow_icl.index.manifest import Manifest
from promptflow_icl.index.segment import finish_segment
from promptflow_icl.index.store import Store, StoreWriter, encode
from promptflow_icl.index.vectors import COPIED_AT_ONCE, VECTORS, StoredVectors, as_records
from promptflow_icl.types import Passage


def convert(folder: Path, manifest: Manifest, target: Path) -> None:
    """Write the same state in today's format into `target`. Damage raises ValueError or OSError."""
    old, segment = folder / manifest.state, target / manifest.state.replace("state", "segment")
    segment.mkdir()
    try:
        files = _convert_passages(old / "passages.db", segment)
    except (sqlite3.Error, TypeError) as error:
        raise ValueError(error) from error
    store = Store(segment, folder)
    # A key was 16 bytes of the same hash, so its second half lies where a checksum now does.
    records, keys = StoredVectors.read(old / VECTORS, manifest.dimension)
    if not (len(records) and np.array_equal(keys, store.entries["text"])):
        raise ValueError("its passages are not the ones that were embedded")
    with (segment / VECTORS).open("wb") as file:
        for start in range(0, len(records), COPIED_AT_ONCE):
            block = records[start : start + COPIED_AT_ONCE]
            file.write(as_records(block["vector"], block["key"]))
    shutil.copyfile(old / DENSE, segment / DENSE)
    info = finish_segment(segment, store, manifest.faiss)
    write_state(target / manifest.state, Layout(segments=[info], runs=[(0, 0, len(store))]), files)


def _convert_passages(database: Path, segment: Path) -> StoredFiles:
    address = f"{database.resolve().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(address, uri=True)) as db, closing(StoreWriter(segment)) as writer:
        db.execute("PRAGMA trusted_schema = OFF")
        # A view is a stranger's SQL, which may run for ever.
        if db.execute("SELECT 1 FROM sqlite_master WHERE type = 'view'").fetchone():
            raise ValueError("passages.db holds a view")
        for chunk in _chunks(db):
            writer.add(encode(chunk), chunk.passage)
        return {
            json.loads(name): StoredFile(
                digest[:32], "", stop - start, tuple(Skipped(*item) for item in json.loads(lost))
            )
            for name, digest, start, stop, lost in db.execute("SELECT * FROM files ORDER BY rowid")
        }


def _chunks(db: sqlite3.Connection) -> Iterator[Chunk]:
    query = "SELECT ends, metadata, id, title, text, source FROM passages ORDER BY row"
    for ends, metadata, *texts in db.execute(query):
        id, title, text, source = map(str, texts)
        fields = json.loads(metadata or "{}")
        passage = Passage(id=id, title=title, text=text, source=source, metadata=fields)
        yield Chunk(passage, *map(tuple, json.loads(ends or "[]")))
