"""What ranking needs from stored passages. Rows are the passages' numbers in one index."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from promptflow_icl.index import lexical
from promptflow_icl.index.arrays import top
from promptflow_icl.index.snapshot import Snapshot
from promptflow_icl.index.tags import Conditions, field_tag, tag
from promptflow_icl.types import Passage, Vectors


class Corpus:
    """One unchanging state of an index, under one filter. No row outside the filter is given."""

    def __init__(self, snapshot: Snapshot, conditions: Conditions = ()) -> None:
        self._snapshot, self._masks = snapshot, snapshot.masks(conditions)
        self._parts = list(zip(snapshot.segments, self._masks, strict=True))
        self._size = sum(len(s) if m is None else int(np.count_nonzero(m)) for s, m in self._parts)

    def __len__(self) -> int:
        return self._size

    def lexical(self, query: str, k: int) -> list[tuple[int, float]]:
        """The k best rows by BM25 over title and text, with their scores."""
        return _best(self._snapshot.bm25.search(query, k, self._masks), k) if k > 0 else []

    def dense(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        """The k rows nearest to one unit vector, with their cosines."""
        hits = []
        for segment, mask in self._parts if k > 0 else ():
            positions, scores = segment.dense.search(vector, k, mask)
            hits += top(scores, segment.rows[positions], k)
        return _best(hits, k)

    def embed_query(self, query: str) -> Vectors:
        vector: Vectors = self._snapshot.embedder.embed_queries([query])[0]
        return vector

    def vectors(self, rows: Sequence[int]) -> Vectors:
        stored = [segment.vectors for segment in self._snapshot.segments]
        vectors: Vectors = self._snapshot.gathered(stored, list(rows)).astype(np.float32)
        return vectors

    def passages(self, rows: Iterable[int]) -> list[Passage]:
        return [chunk.passage for chunk in self._snapshot.chunks(rows)]

    def terms(self, text: str) -> list[str]:
        """The text's terms as BM25 sees them: lower case, stemmed, in order."""
        return lexical.terms(text)

    def idf(self, term: str) -> float:
        return self._snapshot.bm25.idf(term)

    def titled(self, keys: Sequence[str], limit: int) -> dict[str, list[int]]:
        """For each key that is some title's `names.title_key`, its first `limit` rows."""
        wanted = {tag("title", key): key for key in keys}
        # Most n-grams of a text are no title, and one look at each segment tells which are.
        known = {key for segment, _ in self._parts for key in segment.postings.among([*wanted])}
        found = ((key, self.having(name, limit)) for name, key in wanted.items() if name in known)
        return {key: rows for key, rows in found if rows}

    def hyperlinked(self, row: int, limit: int) -> list[int]:
        """The first `limit` rows that this row's own hyperlinks point at."""
        found: dict[int, None] = {}
        for link in next(self._snapshot.chunks([row])).links:
            targets = self.having(tag("anchor", link), limit + 1)
            found.update((target, None) for target in targets if target != row)
            if len(found) >= limit:
                break
        return list(found)[:limit]

    def having(self, key: str, limit: int | None = None) -> list[int]:
        """The first rows that have a term or a tag."""
        return list(np.sort(self._having(key))[:limit].tolist())

    def count(self, key: str) -> int:
        """How many rows have a term or a tag."""
        return len(self._having(key))

    def _having(self, key: str) -> Any:
        rows = [np.empty(0, np.int32)]
        for segment, mask in self._parts:
            if found := segment.postings.get(key):
                at = found.positions
                rows.append(segment.rows[at if mask is None else at[mask[at]]])
        return np.concatenate(rows)

    def sources(self) -> list[str]:
        """Each source once, in the order of the rows."""
        rows = np.sort(np.concatenate([s.rows if m is None else s.rows[m] for s, m in self._parts]))
        firsts = np.unique(self._snapshot.column("source", rows), return_index=True)[1]
        return [passage.source for passage in self.passages(rows[np.sort(firsts)].tolist())]

    def document(self, source: str) -> list[Passage]:
        # The tag is also that of a metadata key called "source".
        tagged = self.passages(self.having(field_tag("source", source)))
        return [passage for passage in tagged if passage.source == source]

    def word_lists(self, length: int) -> list[list[str]]:
        """Unstemmed words of one length. Some may be of passages that are not in this corpus."""
        return [segment.postings.words.get(length, []) for segment, _ in self._parts]

    def is_common_word(self, word: str) -> bool:
        return self._snapshot.embedder.knows(word)


def _best(hits: list[tuple[int, float]], k: int) -> list[tuple[int, float]]:
    return sorted(hits, key=lambda hit: (-hit[1], hit[0]))[:k]
