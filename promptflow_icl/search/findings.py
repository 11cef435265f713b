"""What the searches for one question have found, fused into one ranking."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from promptflow_icl.core.call import Call
from promptflow_icl.core.retrieval import check_retriever
from promptflow_icl.core.strategy import BaseSearch
from promptflow_icl.names import words
from promptflow_icl.types import AsyncRetriever, Passage, Retriever

# The trace keeps runners-up too, which shows whether a missed passage was close.
_TRACED = 10
# The question's best passages keep their places, whatever a model asks for.
_PROTECTED = 2
_ENOUGH = {"", "none", "null", "n/a", "no", "done", "enough", "nothing", "stop"}


@dataclass(frozen=True)
class _IndexFirst:
    index: Retriever | AsyncRetriever


@dataclass(frozen=True)
class IndexSearch(BaseSearch, _IndexFirst):
    """A search of one index, or of any object with `search(query, k)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_retriever(self.index, filtered=bool(self.where))


class Findings:
    """Starts from a search for the question itself. Follow-up queries only add to that."""

    def __init__(
        self,
        call: Call,
        index: Retriever | AsyncRetriever,
        question: str,
        k: int,
        *,
        chains: bool = False,
    ) -> None:
        self._call, self._index, self._depth = call, index, max(k, _TRACED)
        self._first = call.search(index, question, self._depth, chains=chains)
        self._hops: list[list[Passage]] = []
        self._asked = {*_ENOUGH, _normalised(question)}

    def follow(
        self, queries: Sequence[str | None], *, chains: bool = False, known: str | None = None
    ) -> list[Passage] | None:
        """Search for one hop's queries, and give their passages. None if none asks anything new.

        `known` is a sentence of reasoning. It counts half as much as the queries together, and is
        searched for even without them: a model often stops with a name that it has not looked up.
        """
        fresh = [query.strip() for query in queries if query and self._is_fresh(query)]
        # A hop ends the search when most of its samples say so.
        goes_on = bool(fresh) and 2 * len(fresh) >= len(queries)
        weights: dict[str, float] = dict(Counter(fresh)) if goes_on else {}
        if known and self._is_fresh(known):
            weights.setdefault(known, max(len(fresh), 1) / 2)
        self._asked.update(map(_normalised, weights))
        rankings = [self._call.search(self._index, q, self._depth, chains=chains) for q in weights]
        self._hops.append(fuse(rankings, weights.values()))
        return self._hops[-1] if goes_on else None

    def follow_answer(self, query: str, answer: str, read: Sequence[Passage]) -> None:
        """Add to the last hop a search for the words that its answer took from the passages.

        An answer often names the next thing to look up, and the model then does not ask about it.
        """
        unasked = _words(" ".join(map(str, read))) - _words(query)
        taken = " ".join(word for word in answer.split() if _words(word) & unasked)
        if self._is_fresh(taken):
            found = self._call.search(self._index, taken, self._depth)
            self._hops[-1] = fuse([self._hops[-1], found], [1, 1])

    def ranked(self) -> list[Passage]:
        """After the protected places, the question and each hop have an equal say."""
        protected = self._first[:_PROTECTED]
        placed = set(map(_key, protected))
        # A query often finds the passage that it was written from, which must not cost it a place.
        hops = [[passage for passage in hop if _key(passage) not in placed] for hop in self._hops]
        fused = fuse([self._first, *hops], [1] * (1 + len(hops)))
        return [*protected, *(p for p in fused if _key(p) not in placed)][: self._depth]

    def _is_fresh(self, query: str) -> bool:
        return _normalised(query) not in self._asked


def fuse(rankings: Iterable[Sequence[Passage]], weights: Iterable[float]) -> list[Passage]:
    """Several rankings as one. By rank, as every retriever has a scale of its own.

    A passage keeps its best score, so that `min_score` spares what any query was sure of.
    """
    scores: dict[tuple[str, str], float] = {}
    found: dict[tuple[str, str], Passage] = {}
    for ranking, weight in zip(rankings, weights, strict=True):
        for rank, passage in enumerate(ranking, 1):
            if (key := _key(passage)) not in found or passage.score > found[key].score:
                found[key] = passage
            scores[key] = scores.get(key, 0) + weight / rank
    return [found[key] for key in sorted(found, key=lambda key: -scores[key])]


def _normalised(query: str) -> str:
    return " ".join(query.casefold().strip(" .?!\"'`*").split())


def _words(text: str) -> set[str]:
    return set(words(text.casefold()))


def _key(passage: Passage) -> tuple[str, str]:
    return passage.title, passage.text
