"""What ranking needs from stored passages. Rows are the passages' numbers in one index."""

from collections.abc import Sequence
from typing import Protocol

from promptflow_icl.types import Passage, Vectors


class Corpus(Protocol):
    """One unchanging state of an index, under one filter. No row outside the filter is given."""

    def lexical(self, query: str, k: int) -> list[tuple[int, float]]:
        """The k best rows by BM25 over title and text, with their scores."""

    def dense(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        """The k rows nearest to one unit vector, with their cosines."""

    def embed_query(self, query: str) -> Vectors:
        """The query's unit vector, by the index's own embedder."""

    def vectors(self, rows: Sequence[int]) -> Vectors:
        """The stored vector of each row."""

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        """The passage of each row."""

    def terms(self, text: str) -> list[str]:
        """The text's terms as BM25 sees them: lower case, stemmed, in order."""

    def idf(self, term: str) -> float:
        """BM25's weight for one of those terms."""

    def titled(self, keys: Sequence[str], limit: int) -> dict[str, list[int]]:
        """For each key that is some title's `links.title_key`, its first `limit` rows."""

    def hyperlinked(self, row: int, limit: int) -> list[int]:
        """The first `limit` rows that this row's own hyperlinks point at."""
