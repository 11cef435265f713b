"""A stand-in embedder, and the work that tests hand to other processes."""

import itertools
import re
import resource
import zlib

import numpy as np

from promptflow_icl.index import building
from promptflow_icl.index.index import Index
from promptflow_icl.types import Passage


class WordEmbedder:
    """Sums a fixed random vector for each ASCII word, and remembers what it has embedded."""

    max_tokens = 32

    def __init__(self, salt=""):
        self.salt = salt
        self.seen = []

    def count_tokens(self, text):
        return len(text.split())

    def embed_queries(self, texts):
        vectors = np.full((len(texts), 32), 0.01, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall("[a-z0-9]+", text.lower()):
                bits = zlib.crc32(f"{word}{self.salt}".encode()) * 2654435761 >> 16
                vector += (bits >> np.arange(32) & 1) - 0.5
        return vectors

    def embed_passages(self, texts):
        self.seen += texts
        return self.embed_queries(texts)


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
