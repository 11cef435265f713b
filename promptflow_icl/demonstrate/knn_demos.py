"""The examples nearest to each input as its demonstrations (KATE, Liu et al. 2021)."""

import functools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.draft import Draft, Names, text_of
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.demonstrate.pool import Examples, as_pool
from promptflow_icl.errors import needs_extra
from promptflow_icl.types import Embedder

# The threads of a run all reach their first call at once, and a pool is embedded only once.
_embedding = threading.Lock()


@dataclass(frozen=True)
class knn_demos(BaseStrategy):
    """Show the k nearest examples, nearest last. The pool is embedded at the first call."""

    examples: Examples = field(repr=False)
    k: int = 4
    _: KW_ONLY
    # A spec may hold a password.
    embedder: Embedder | str | None = field(default=None, repr=False)
    on: Names = None

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"k": (4, 8, 16)}

    def __post_init__(self) -> None:
        object.__setattr__(self, "examples", as_pool(self.examples))
        check_count("k", self.k, least=0)

    def edit(self, draft: Draft) -> Draft:
        if not (self.k and (pool := draft.examples)):
            return draft
        with _embedding:
            embedder, index = self._index
        query, depth = embedder.embed_queries([text_of(draft.inputs, self.on)]), self.k + 1
        while True:
            rows = index.search(query, min(depth, len(pool)))[1][0]
            nearest = [pool[row] for row in rows if draft.allows(pool[row])][: self.k]
            if len(nearest) == self.k or depth >= len(pool):
                return replace(draft, neighbours=(*draft.neighbours, *reversed(nearest)))
            depth *= 4

    @functools.cached_property
    def _index(self) -> tuple[Embedder, Any]:
        with needs_extra("knn_demos"):
            import faiss

            from promptflow_icl.index.embedders import DEFAULT_EMBEDDER, load_embedder
        texts = tuple(text_of(example.inputs, self.on) for example in as_pool(self.examples))
        if isinstance(self.embedder, str | None):
            embedder: Any = load_embedder(self.embedder or DEFAULT_EMBEDDER)
            vectors = _shared_vectors(embedder, texts)
        else:
            embedder, vectors = self.embedder, self.embedder.embed_queries(texts)
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors)
        return embedder, index


# `optimize` tries one pool with many settings. Its texts are queries, as the inputs are.
@functools.lru_cache(4)
def _shared_vectors(embedder: Any, texts: tuple[str, ...]) -> Any:
    return embedder.embed_queries(texts)
