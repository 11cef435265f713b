"""One search of any retriever: filtered, awaited if need be, checked and traced."""

from collections.abc import Mapping
from typing import Any

from promptflow_icl.core.awaiting import resolved
from promptflow_icl.core.scope import current, tracing
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import AsyncRetriever, ChainRetriever, Passage, Retriever


def check_retriever(index: object, *, filtered: bool) -> None:
    if not callable(getattr(index, "search", None)):
        raise DefinitionError(
            f"Expected an index, or any object with search(query, k), and got {index!r:.80}. "
            "Open a saved one with icl.Index.open(path)."
        )
    if filtered and not callable(getattr(index, "where", None)):
        raise DefinitionError(
            f"where= needs a retriever that can filter, and {type(index).__name__} has no "
            "where(**values). Add that method, and have it return a retriever."
        )


def search(
    index: Retriever | AsyncRetriever, query: str, k: int, filters: Mapping[str, Any], chains: bool
) -> list[Passage]:
    inputs = {"query": query, "k": k, **({"where": filters} if filters else {})}
    trace = Trace(f"{current().path}/search", "search", inputs, source=type(index).__name__)
    with tracing(trace):
        if filters:
            check_retriever(index, filtered=True)
            index = resolved(index.where(**filters))  # type: ignore[union-attr]
            check_retriever(index, filtered=False)
        if chains and isinstance(index, ChainRetriever):
            found = list(resolved(index.search_chains(query, k)))
        else:
            found = list(resolved(index.search(query, k)))
        if others := [each for each in found if not isinstance(each, Passage)]:
            raise DefinitionError(
                f"A search must give icl.Passage objects, and gave {others[0]!r:.60}."
            )
        trace.ranked = list(found)
    return found
