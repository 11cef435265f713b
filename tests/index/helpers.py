"""Building small indexes, and the work that tests hand to other processes."""

import itertools
import resource

from promptflow_icl.index import building
from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage
from tests.helpers import WordEmbedder


def build(sources, path, embedder=None, **options):
    return Index.build(sources, path, embedder=embedder or WordEmbedder(), reranker=None, **options)


def everything(index):
    return index.corpus().passages(range(len(index)))


def edition(name, count=200):
    return [Passage(id=f"{name}{n}", text=f"{name} item{n} of {count}") for n in range(count)]


def update_for_ever(path, started):
    index = Index.open(path, embedder=WordEmbedder())
    started.send(True)
    for name in itertools.cycle(["new", "old"]):
        index.update(edition(name))


def update_on_a_full_disk(path, stage, outcome):
    """From the start of one stage of the update, no file may grow past 100 bytes."""
    owner = building.StoreWriter if stage == "add" else building
    real = getattr(owner, stage)

    def starved(*args, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        return real(*args, **options)

    setattr(owner, stage, starved)
    try:
        outcome.send(Index.open(path, embedder=WordEmbedder()).update(edition("new")))
    except Exception as error:
        outcome.send(error)
