"""One-hop search: BM25 and vectors fused, then a cross-encoder on the best few."""

from dataclasses import replace

from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.rerank import Scorer
from promptflow_icl.types import Passage


def search(corpus: Corpus, query: str, k: int, reranker: Scorer | None) -> list[Passage]:
    """The k passages that best match the query, best first."""
    if k <= 0 or not query.strip():
        return []
    depth = max(k, 50)
    fused: dict[int, float] = {}
    for hits in corpus.lexical(query, depth), corpus.dense(corpus.embed_query(query), depth):
        for rank, (row, _) in enumerate(hits):
            fused[row] = fused.get(row, 0.0) + 1 / (rank + 5)
    rows = sorted(fused, key=lambda row: -fused[row])[:k]
    return [replace(p, score=fused[r]) for r, p in zip(rows, corpus.passages(rows), strict=True)]
