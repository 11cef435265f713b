"""Passages on disk: a line of JSON for each, and a table of their ends and hashes."""

import json
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from promptflow_icl.documents.chunk import Chunk
from promptflow_icl.index.arrays import hash64, mapped
from promptflow_icl.index.errors import damaged
from promptflow_icl.types import Passage

_LINES, _TABLE = "passages.jsonl", "passages.bin"
# `text` hashes what is embedded, so it is the key of the passage's vector.
_COLUMNS = "end", "checksum", "text", "source"
_ENTRY = np.dtype([(name, "<u8") for name in _COLUMNS])
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode(chunk: Chunk, encoder: json.JSONEncoder = _ENCODER) -> bytes:
    passage = chunk.passage
    fields = [str(passage.id), passage.title, passage.text, passage.source, dict(passage.metadata)]
    return f"{encoder.encode([*fields, chunk.anchors, chunk.links])}\n".encode(errors="replace")


def decode(line: bytes) -> Chunk:
    id, title, text, source, metadata, anchors, links = json.loads(line)
    passage = Passage(id=id, title=title, text=text, source=source, metadata=metadata)
    return Chunk(passage, tuple(anchors), tuple(links))


class Store:
    """Written passages, by position. Each is checked as it is read. Any thread may use it."""

    def __init__(self, folder: Path, index_folder: Path) -> None:
        self._lines = memoryview(mapped(folder / _LINES, np.uint8))
        self.entries = mapped(folder / _TABLE, _ENTRY)
        self._ends, self._checksums = self.entries["end"], self.entries["checksum"]
        self._index_folder = index_folder

    def __len__(self) -> int:
        return len(self.entries)

    def line(self, position: int) -> bytes:
        start = self._ends.item(position - 1) if position else 0
        line = bytes(self._lines[start : self._ends.item(position)])
        if hash64(line) != self._checksums.item(position):
            raise damaged(self._index_folder, "the text of a passage has changed")
        return line

    def chunks(self, positions: Iterable[int]) -> Iterator[Chunk]:
        for position in positions:
            try:
                yield decode(self.line(position))
            except (TypeError, ValueError, RecursionError) as error:
                raise damaged(self._index_folder, f"{_LINES} holds no passage: {error}") from error


class StoreWriter:
    """Fills a new store."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, (folder / _LINES).open("wb")
        self._entries, self._end = array("Q"), 0

    def __len__(self) -> int:
        return len(self._entries) // len(_COLUMNS)

    def add(self, line: bytes, passage: Passage) -> None:
        keys = (hash64(text.encode(errors="replace")) for text in (str(passage), passage.source))
        self._write(line, hash64(line), *keys)

    def copy(self, store: Store, position: int) -> None:
        self._write(store.line(position), *store.entries.item(position)[1:])

    def _write(self, line: bytes, *hashes: int) -> None:
        self._end += self._file.write(line)
        self._entries.extend((self._end, *hashes))

    def truncate(self, count: int) -> None:
        del self._entries[count * len(_COLUMNS) :]
        self._end = self._file.seek(self._entries[-len(_COLUMNS)] if count else 0)
        self._file.truncate()

    def close(self) -> None:
        self._file.close()
        (self._folder / _TABLE).write_bytes(np.asarray(self._entries, "<u8").data)
