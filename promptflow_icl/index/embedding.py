"""What all embedders share: prefixes, windows over a long text, and unit vectors."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from promptflow_icl.errors import LMError
from promptflow_icl.plain import encodable
from promptflow_icl.types import Vectors

Kind: TypeAlias = Literal["model", "server", "object"]
Role: TypeAlias = Literal["query", "passage"]
# A piece of a text that the model reads at once, with its length in tokens.
Window: TypeAlias = tuple[str, int]


class TextEmbedder(ABC):
    """Gives unit vectors. A text past the model's limit gets the mean of its windows' vectors."""

    kind: Kind
    name: str

    @property
    @abstractmethod
    def prefixes(self) -> dict[Role, str]: ...

    @property
    @abstractmethod
    def max_tokens(self) -> int:
        """The room for text in one window, beside the prefix and special tokens."""

    @abstractmethod
    def count_tokens(self, text: str) -> int: ...

    @abstractmethod
    def _encode(self, texts: list[str], role: Role) -> Any: ...

    def as_built(self, prefixes: Mapping[Role, str]) -> "TextEmbedder":
        """This embedder for an index that was built with these prefixes."""
        return self

    def knows(self, word: str) -> bool:
        """Whether the model's vocabulary has the word whole, as it has common words."""
        return False

    def _windows(self, text: str) -> list[Window]:
        return [(text, 1)]

    def embed_queries(self, texts: Sequence[str], /) -> Vectors:
        return self._embed(texts, "query")

    def embed_passages(self, texts: Sequence[str], /) -> Vectors:
        return self._embed(texts, "passage")

    def _embed(self, texts: Sequence[str], role: Role) -> Vectors:
        import numpy as np

        if not texts:
            return np.empty((0, 0), np.float32)
        split = [self._windows(encodable(text)) for text in texts]
        pieces, weights = zip(*(window for windows in split for window in windows), strict=True)
        encoded = self._encode(list(pieces), role)
        try:
            vectors = np.asarray(encoded, np.float32)
        except ValueError:  # Rows of unlike length.
            vectors = np.empty(0, np.float32)
        is_table = vectors.ndim == 2 and vectors.size and len(vectors) == len(pieces)
        if not (is_table and np.isfinite(vectors).all()):
            raise LMError(f"The embedder '{self.name}' must give one finite vector for each text.")
        if len(pieces) > len(texts):
            starts = np.cumsum([0, *(len(windows) for windows in split[:-1])])
            vectors = np.add.reduceat(
                _unit(vectors) * np.array(weights, np.float32)[:, None], starts
            )
        return _unit(vectors)


def prefixes_of(name: str, prompts: dict[str, str | None]) -> dict[Role, str]:
    query = prompts.get("query") or ""
    passage = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), "")
    # E5 models need these, and their files do not say so.
    if not query and re.search(r"\be5-(small|base|large)(?!.*instruct)", name.lower()):
        query, passage = "query: ", "passage: "
    return {"query": query, "passage": passage}


def _unit(vectors: Any) -> Vectors:
    unit: Vectors = vectors / ((vectors**2).sum(axis=1, keepdims=True) ** 0.5).clip(min=1e-12)
    return unit
