"""Building small indexes, and the work that tests hand to other processes."""

import itertools
import resource

from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage
from tests.helpers import WordEmbedder


def build(sources, path, embedder=None, **options):
    return Index.build(sources, path, embedder=embedder or WordEmbedder(), reranker=None, **options)


def everything(index):
    return index.corpus().passages(range(len(index)))


def edition(name, count=200):
    return [Passage(id=f"{name}{n}", text=f"{name} item{n} of {count}") for n in range(count)]


# Beside a segment this large, a small change is written as a segment of its own.
SHELF = edition("shelf", 700)


def update_for_ever(path, editions, started):
    index = Index.open(path, embedder=WordEmbedder())
    started.send(True)
    for passages in itertools.cycle(editions):
        index.update(passages)


def update_on_a_full_disk(path, most_bytes, passages, outcome):
    index = Index.open(path, embedder=WordEmbedder())
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    try:
        outcome.send(index.update(passages))
    except Exception as error:
        outcome.send(error)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def observed(index, *queries):
    """All that a user can see of an index."""
    corpus, rows = index.corpus(), range(len(index))
    return {
        "passages": everything(index),
        "vectors": corpus.vectors(rows).tobytes(),
        "links": [corpus.hyperlinked(row, 9) for row in rows],
        "titles": corpus.titled(["title 0", "title 1"], 9),
        "manifest": index.info.model_dump(exclude={"state", "location"}),
        "sources": index.sources(),
        "found": [(p, p.score) for query in queries for p in index.search(query, 20)],
        "chains": [(p, p.score) for p in index.search_chains(queries[0], 5)],
    }
