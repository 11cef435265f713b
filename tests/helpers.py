"""Steps, retrievers and embedders that several test files share."""

import re
import zlib

import numpy as np

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM


@icl.step
def ask(question: str) -> str:
    """Answer briefly."""


@icl.step
def answer(context: list[icl.Passage], question: str) -> str:
    """Answer from the context."""


def returning(kind, **options):
    def value(question: str): ...

    value.__annotations__["return"] = kind
    return icl.step(**options)(value)


def run(step, replies, *args, **fake):
    """The step's Run on a scripted model, and that model."""
    lm = FakeLM(replies, **fake)
    with icl.using(lm):
        return step.run(*(args or ["Why?"])), lm


def prompt_of(step, *args, **fake):
    with icl.using(FakeLM("", **fake)):
        return step.prompt(*args)


def pairs(*questions):
    return [icl.Example({"question": q}, f"A-{q}") for q in questions]


def words(text):
    return re.findall(r"\w+", text.lower())


class Shelf:
    """A retriever by shared words."""

    def __init__(self, **texts):
        self.passages = [icl.Passage(title=title, text=text) for title, text in texts.items()]
        self.queries = []

    def search(self, query, k):
        self.queries.append(query)
        shared = {p: len(set(words(query)) & set(words(str(p)))) for p in self.passages}
        return sorted(filter(shared.get, self.passages), key=lambda p: -shared[p])[:k]


class WordEmbedder:
    """Counts words into 512 places, and remembers what it has embedded."""

    max_tokens = 32

    def __init__(self, salt=""):
        self.salt = salt
        self.seen = []

    def count_tokens(self, text):
        return len(text.split())

    def embed_queries(self, texts):
        vectors = np.zeros((len(texts), 512), "float32")
        for row, text in enumerate(texts):
            for word in words(text) or [""]:
                vectors[row, zlib.crc32(f"{word}{self.salt}".encode()) % 512] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_passages(self, texts):
        self.seen += texts
        return self.embed_queries(texts)


def films():
    return Shelf(
        Alien="Alien was made by director Ridley Scott.",
        Heat="Heat was made by director Michael Mann.",
        Scott="Ridley Scott grew up in South Shields.",
        Mann="Michael Mann grew up in Chicago.",
        Shields="South Shields lies on Tyneside.",
    )
