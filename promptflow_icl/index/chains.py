"""Multihop search."""

from promptflow_icl.index.corpus import Corpus
from promptflow_icl.index.ranking import search
from promptflow_icl.index.rerank import Scorer
from promptflow_icl.types import Passage


def search_chains(corpus: Corpus, question: str, k: int, reranker: Scorer | None) -> list[Passage]:
    """The k passages most likely to be among those that answer the question together."""
    return search(corpus, question, k, reranker)
