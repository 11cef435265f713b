"""Tells thanks, greetings and "What can you do?" from questions, and replies to them."""

import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from promptflow_icl.index.embedders import load_embedder
from promptflow_icl.types import Embedder, Vectors

_LONGEST = 60  # Characters.
_RIDGE, _LEAST_SCORE = 0.3, 0.62
_NAMED_DOCUMENTS = 20


def kind_of_small_talk(message: str, *, by_meaning: bool) -> str | None:
    """A kind in small_talk.toml, or None for a question. Only `by_meaning` needs a model."""
    if len(message) > _LONGEST:
        return None
    listed = (kind for kind, texts in _examples().items() if _bare(message) in map(_bare, texts))
    if (kind := next(listed, None)) is None and by_meaning:
        scores = (embedder := load_embedder()).embed_queries([message])[0] @ _weights(embedder)
        kind = list(_examples())[int(scores.argmax())] if scores.max() >= _LEAST_SCORE else None
    return None if kind == "question" else kind


def _bare(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


@functools.cache
def _examples() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@functools.lru_cache(1)
def _weights(embedder: Embedder) -> Vectors:
    """Ridge regression from the embeddings of the examples to their kinds."""
    examples = _examples()
    vectors = embedder.embed_queries([text for texts in examples.values() for text in texts])
    targets = np.repeat(np.eye(len(examples)), list(map(len, examples.values())), axis=0)
    gram = vectors @ vectors.T + _RIDGE * np.eye(len(vectors))
    return vectors.T @ np.linalg.solve(gram, targets)


def reply_to(kind: str, documents: Sequence[str]) -> str:
    if kind == "thanks":
        return "You are welcome."
    if kind == "greeting":
        return "Hello. Ask me a question about the documents."
    if not documents:
        return "I answer questions from the documents, and show where each answer comes from."
    lines = [f"- {name}" for name in documents[:_NAMED_DOCUMENTS]]
    if more := len(documents) - len(lines):
        lines.append(f"- and {more:,} more")
    return "\n".join(["I answer questions from these documents:", "", *lines])
