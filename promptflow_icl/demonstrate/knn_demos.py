"""The examples nearest to each input as its demonstrations (KATE, Liu et al. 2021)."""

import functools
import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.draft import Draft, On, text_of
from promptflow_icl.core.strategy import Strategy, editing
from promptflow_icl.core.tunable import tunable
from promptflow_icl.errors import needs_extra
from promptflow_icl.types import Embedder, Example


@tunable(addable=True, k=(4, 8, 16))
def knn_demos(
    examples: Iterable[Example],
    k: int = 4,
    *,
    embedder: Embedder | str | None = None,
    on: On = None,
) -> Strategy:
    """Show the k nearest examples, nearest last. The pool is embedded at the first call."""
    check_count("k", k, least=0)
    lock = threading.Lock()
    # A loaded program brings its own pool. Each entry keeps its pool, and so its id, alive.
    indexes: dict[int, tuple[tuple[Example, ...], Embedder, Any]] = {}

    def change(draft: Draft) -> Draft:
        pool = draft.examples
        if not (k and pool):
            return draft
        with lock:
            if id(pool) not in indexes:
                indexes[id(pool)] = (pool, *_index(pool, embedder, on))
        _, encoder, index = indexes[id(pool)]
        query, depth = encoder.embed_queries([text_of(draft.inputs, on)]), k + 1
        while True:
            rows = index.search(query, min(depth, len(pool)))[1][0]
            nearest = [pool[row] for row in rows if draft.allows(pool[row])][:k]
            if len(nearest) == k or depth >= len(pool):
                return replace(draft, neighbours=(*draft.neighbours, *reversed(nearest)))
            depth *= 4

    name = embedder if isinstance(embedder, str | None) else type(embedder).__name__
    return editing("knn_demos", change, examples=examples, on=on, k=k, embedder=name)


def _index(
    pool: tuple[Example, ...], embedder: Embedder | str | None, on: On
) -> tuple[Embedder, Any]:
    with needs_extra("knn_demos"):
        import faiss

        from promptflow_icl.index.embedders import DEFAULT_EMBEDDER, load_embedder
    texts = tuple(text_of(example.inputs, on) for example in pool)
    if isinstance(embedder, str | None):
        embedder = load_embedder(embedder or DEFAULT_EMBEDDER)
        vectors = _shared_vectors(embedder, texts)
    else:
        vectors = embedder.embed_queries(texts)
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return embedder, index


# `optimize` tries one pool with many settings. Its texts are queries, as the inputs are.
@functools.lru_cache(4)
def _shared_vectors(embedder: Any, texts: tuple[str, ...]) -> Any:
    return embedder.embed_queries(texts)
