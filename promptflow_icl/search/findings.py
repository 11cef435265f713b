"""What the searches for one question have found, fused into one ranking."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from promptflow_icl.core.strategy import Live
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import ChainRetriever, Passage, Retriever

# The trace keeps runners-up too, which shows whether a missed passage was close.
_TRACED = 10
# The question's best passages keep their places, whatever a model asks for.
_PROTECTED = 2
_ENOUGH = {"", "none", "null", "n/a", "no", "done", "enough", "nothing", "stop"}


class Findings:
    """Starts from a search for the question itself. Follow-up queries only add to that."""

    def __init__(
        self, index: Retriever, trace: Trace, question: str, k: int, *, chains: bool = False
    ) -> None:
        self._index, self._trace, self._depth = index, trace, max(k, _TRACED)
        search = (
            index.search_chains if chains and isinstance(index, ChainRetriever) else index.search
        )
        trace.queries.append(question)
        self._first = _checked(search(question, self._depth))
        self._hops: list[list[Passage]] = []

    def follow(self, queries: Sequence[str | None]) -> list[Passage] | None:
        """Search for one hop's queries, and give their passages. None if none asks anything new."""
        asked = _ENOUGH | set(map(_gist, self._trace.queries))
        fresh = [query.strip() for query in queries if query and _gist(query) not in asked]
        # A hop ends the search when most of its samples say so.
        if 2 * len(fresh) < len(queries) or not fresh:
            return None
        counts = Counter(fresh)
        self._trace.queries += counts
        rankings = (_checked(self._index.search(query, self._depth)) for query in counts)
        self._hops.append(fuse(rankings, counts.values()))
        return self._hops[-1]

    def ranked(self) -> list[Passage]:
        """After the protected places, each hop and then the question take turns."""
        chosen = {_key(passage): passage for passage in self._first[:_PROTECTED]}
        turns = [*self._hops, self._first]
        for rank, results in itertools.product(
            range(min(self._depth, sum(map(len, turns)))), turns
        ):
            if len(chosen) >= self._depth:
                break
            # A hop that found its passage among those already chosen has had its turn.
            offered = results if results is self._first else results[: rank + 1]
            if new := next((p for p in offered if _key(p) not in chosen), None):
                chosen[_key(new)] = new
        return list(chosen.values())[: self._depth]


def fuse(rankings: Iterable[Sequence[Passage]], weights: Iterable[float]) -> list[Passage]:
    """Several rankings as one. By rank, as every retriever has a scale of its own."""
    scores: dict[tuple[str, str], float] = {}
    found: dict[tuple[str, str], Passage] = {}
    for ranking, weight in zip(rankings, weights, strict=True):
        for rank, passage in enumerate(ranking, 1):
            found.setdefault(key := _key(passage), passage)
            scores[key] = scores.get(key, 0) + weight / rank
    return [found[key] for key in sorted(found, key=lambda key: -scores[key])]


def identity(index: Retriever) -> Live:
    """What an evaluation records of a retriever, as it is then, to notice that it has changed."""
    if not callable(getattr(index, "search", None)):
        raise DefinitionError(
            f"Expected an index, or any object with search(query, k), and got {index!r:.80}. "
            "Open a saved one with icl.Index.open(path)."
        )
    return Live(lambda: str(getattr(index, "fingerprint", type(index).__name__)))


def _checked(found: Iterable[Passage]) -> list[Passage]:
    passages = list(found)
    if others := [each for each in passages if not isinstance(each, Passage)]:
        raise DefinitionError(
            f"A search must give icl.Passage objects, and gave {others[0]!r:.60}."
        )
    return passages


def _gist(query: str) -> str:
    return " ".join(query.casefold().strip(" .?!\"'`*").split())


def _key(passage: Passage) -> tuple[str, str]:
    return passage.title, passage.text
