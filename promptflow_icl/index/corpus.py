"""What ranking needs from stored passages. Rows are the passages' numbers in one index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from promptflow_icl.types import Passage, Vectors

if TYPE_CHECKING:
    from promptflow_icl.index.lexical import Conditions
    from promptflow_icl.index.snapshot import Snapshot


class Corpus:
    """One unchanging state of an index, under one filter. No row outside the filter is given."""

    def __init__(self, snapshot: Snapshot, conditions: Conditions) -> None:
        self._snapshot, self._store, self._conditions = snapshot, snapshot.store, conditions
        self._allowed, self._size = snapshot.allowed(conditions)

    def __len__(self) -> int:
        return self._size

    def lexical(self, query: str, k: int) -> list[tuple[int, float]]:
        """The k best rows by BM25 over title and text, with their scores."""
        return self._snapshot.lexical.search(query, k, self._conditions)

    def dense(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        """The k rows nearest to one unit vector, with their cosines."""
        return self._snapshot.dense.search(vector, k, self._allowed)

    def embed_query(self, query: str) -> Vectors:
        vector: Vectors = self._snapshot.embedder.embed_queries([query])[0]
        return vector

    def vectors(self, rows: Sequence[int]) -> Vectors:
        vectors: Vectors = self._snapshot.vectors[list(rows)].astype("float32")
        return vectors

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        return self._store.passages(rows)

    def terms(self, text: str) -> list[str]:
        """The text's terms as BM25 sees them: lower case, stemmed, in order."""
        return self._snapshot.lexical.terms(text)

    def idf(self, term: str) -> float:
        return self._snapshot.idf(term)

    def titled(self, keys: Sequence[str], limit: int) -> dict[str, list[int]]:
        """For each key that is some title's `links.title_key`, its first `limit` rows."""
        return self._store.titled(keys, limit, self._allowed)

    def hyperlinked(self, row: int, limit: int) -> list[int]:
        """The first `limit` rows that this row's own hyperlinks point at."""
        found: dict[int, None] = {}
        for link in next(self._store.chunks(range(row, row + 1))).links:
            targets = self._store.anchored(link, limit + 1, self._allowed)
            found.update((target, None) for target in targets if target != row)
            if len(found) >= limit:
                break
        return list(found)[:limit]
