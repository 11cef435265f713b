import functools

import pytest

import promptflow_icl as icl
from tests.helpers import WordEmbedder


@pytest.fixture
def run_program(command, monkeypatch):
    """Runs `icl run ...` on the given model, with an embedder that counts words."""
    embedder = WordEmbedder()
    build = functools.partial(icl.Index.build, embedder=embedder, reranker=None)
    monkeypatch.setattr(icl.Index, "build", build)
    monkeypatch.setattr(icl, "knn_demos", functools.partial(icl.knn_demos, embedder=embedder))

    def run(lm, *words):
        icl.configure(lm)
        status = (called := command("run"))(*words)
        return status, called.out, called.err

    yield run
    icl.configure(None)
