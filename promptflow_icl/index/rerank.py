"""The cross-encoder, which reads a query and a text together."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

from promptflow_icl.engines.pretrained import load_encoder
from promptflow_icl.engines.worker import Job, Worker
from promptflow_icl.errors import LMUnavailable
from promptflow_icl.index.onnx_bert import Bert, load_int8
from promptflow_icl.plain import encodable

DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

Pairs = Sequence[tuple[str, str]]


class Scorer(Protocol):
    """What ranking needs from a reranker."""

    def score(self, pairs: Pairs, /) -> list[float] | None:
        """How well each text answers its query, on any scale. None if it cannot read them."""


class Reranker:
    """A sentence-transformers cross-encoder. It loads on first use, once in a process."""

    def __init__(self, name: str = DEFAULT_RERANKER, device: str | None = None) -> None:
        self.name = name
        self._worker = _shared_worker(name, device)

    def score(self, pairs: Pairs, /) -> list[float] | None:
        """Each (query, text) pair's logit, or None if the model lacks the queries' script."""
        if not pairs:
            return []
        future = self._worker.submit([(encodable(query), encodable(text)) for query, text in pairs])
        try:
            return future.result()
        finally:
            future.cancel()


@functools.cache
def _shared_worker(name: str, device: str | None) -> Worker[Pairs, list[float] | None]:
    load = functools.cache(lambda: load_int8("reranker", name, device) or _load(name, device))

    def handle(jobs: Sequence[Job[Pairs, list[float] | None]]) -> None:
        model = load()
        for job in jobs:
            if not _can_read(model, job.item[0][0]):
                job.finish(None)
            elif not job.future.cancelled():
                job.finish(_score(model, job.item))

    return Worker(handle)


def _score(model: Any, pairs: Pairs) -> list[float]:
    if isinstance(model, Bert):
        return model.score(pairs)
    # The library sorts by length. On a CPU, padding costs more than a batch saves.
    size = 4 if model.device.type == "cpu" else 64
    return list(model.predict(list(pairs), batch_size=size, show_progress_bar=False).tolist())


def _load(name: str, device: str | None) -> Any:
    model = load_encoder("reranker", name, device)
    if model.num_labels != 1:
        raise LMUnavailable(
            f"'{name}' gives {model.num_labels} scores for a pair, and a reranker must give one. "
            f"Use a model such as {DEFAULT_RERANKER}."
        )
    return model


def _can_read(model: Any, query: str) -> bool:
    """False where a quarter of the query is unknown to the model, or spelt letter by letter."""
    if isinstance(model, Bert):
        pieces, unknown = model.tokenizer.encode(query, add_special_tokens=False).tokens, "[UNK]"
    else:
        pieces, unknown = model.tokenizer.tokenize(query), model.tokenizer.unk_token
    lost = sum(
        piece == unknown or (piece.startswith("##") and len(piece) == 3)
        for piece in pieces
        if not piece.isascii() or piece == unknown
    )
    return 4 * lost <= len(pieces)
