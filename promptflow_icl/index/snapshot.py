"""One state of an index, opened, and the `Corpus` that a filter leaves of it."""

import functools
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.index import lexical
from promptflow_icl.index.dense import Dense
from promptflow_icl.index.embedders import TextEmbedder, load_embedder
from promptflow_icl.index.manifest import Manifest, damaged
from promptflow_icl.index.store import Store
from promptflow_icl.index.vectors import fingerprint, read_vectors, same_embedder
from promptflow_icl.types import Passage, Vectors

with needs_extra("An index"):
    import numpy as np


def embedder_of(
    folder: Path, manifest: Manifest, given: TextEmbedder | None, device: str | None
) -> TextEmbedder:
    """The embedder that the user gave, else the model that the manifest names."""
    if given is not None:
        return given
    name = manifest.recipe.embedder
    if manifest.embedder_kind == "object":
        raise DataError(f"{folder} was built with an object, {name}. Pass it again as embedder=.")
    # The manifest may be a stranger's, so nothing goes to a server on its word alone.
    if manifest.embedder_kind == "server" or "://" in name:
        raise DataError(
            f"{folder} was embedded by the server {name}. To send your text there, name it "
            "yourself: with --embedder, or embedder= in Python."
        )
    return load_embedder(name, device)


class Snapshot:
    """The files of one state. They stay readable after an update has deleted them."""

    def __init__(
        self, folder: Path, manifest: Manifest, embedder: TextEmbedder | None, device: str | None
    ) -> None:
        self.manifest = manifest
        self._folder, self._given, self._device = folder, embedder, device
        state = folder / manifest.state
        try:
            self.store = Store(state / "passages.db")
            self.records = read_vectors(state / "vectors.bin", manifest.dimension)
            self.vectors = self.records["vector"][1:]
            self.dense = Dense(state / "dense.faiss", self.vectors, device)
            self.lexical = lexical.Lexical(state / "lexical")
        except (OSError, RuntimeError, ValueError, sqlite3.Error) as error:
            raise damaged(folder, str(error).strip()) from error
        if len(self.records) != manifest.passages + 1:
            raise damaged(folder, "vectors.bin is cut short")
        self.idf = functools.lru_cache(2**16)(self.lexical.idf)
        self.allowed = functools.lru_cache(16)(
            functools.partial(_allowed, self.lexical, manifest.passages)
        )

    @functools.cached_property
    def embedder(self) -> TextEmbedder:
        embedder = embedder_of(self._folder, self.manifest, self._given, self._device)
        same = same_embedder(self.records, fingerprint(embedder))
        if not same or embedder.prefixes != self.manifest.prefixes:
            raise DataError(
                f"'{embedder.name}' does not give the vectors that {self._folder} was built with, "
                f"by '{self.manifest.recipe.embedder}'. Use that, or build in a new folder."
            )
        return embedder


def _allowed(index: lexical.Lexical, count: int, conditions: lexical.Conditions) -> Any:
    marks = np.zeros(count, bool)
    marks[index.rows(conditions)] = True
    return marks


class StoredCorpus:
    """The `Corpus` of a snapshot's passages that meet the conditions."""

    def __init__(self, snapshot: Snapshot, conditions: lexical.Conditions) -> None:
        self._snapshot = snapshot
        self._store = snapshot.store
        self._conditions = conditions
        self._allowed = snapshot.allowed(conditions) if conditions else None

    def __len__(self) -> int:
        if self._allowed is None:
            return len(self._snapshot.vectors)
        return int(np.count_nonzero(self._allowed))

    def lexical(self, query: str, k: int) -> list[tuple[int, float]]:
        return self._snapshot.lexical.search(query, k, self._conditions)

    def dense(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        return self._snapshot.dense.search(vector, k, self._allowed)

    def embed_query(self, query: str) -> Vectors:
        vector: Vectors = self._snapshot.embedder.embed_queries([query])[0]
        return vector

    def vectors(self, rows: Sequence[int]) -> Vectors:
        return np.asarray(self._snapshot.vectors[list(rows)], np.float32)

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        return self._store.passages(rows)

    def terms(self, text: str) -> list[str]:
        return lexical.terms(text)

    def idf(self, term: str) -> float:
        return self._snapshot.idf(term)

    def titled(self, keys: Sequence[str], limit: int) -> dict[str, list[int]]:
        found = self._store.title_keys(keys)
        return {
            key: rows for key in found if (rows := self._store.titled(key, limit, self._allowed))
        }

    def hyperlinked(self, row: int, limit: int) -> list[int]:
        found: dict[int, None] = {}
        for link in next(self._store.chunks(range(row, row + 1))).links:
            targets = self._store.anchored(link, limit + 1, self._allowed)
            found.update((target, None) for target in targets if target != row)
            if len(found) >= limit:
                break
        return list(found)[:limit]
