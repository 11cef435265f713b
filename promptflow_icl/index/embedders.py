"""Embedders: a sentence-transformers model, a server, or the user's own object."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from promptflow_icl.errors import DefinitionError, LMError, needs_extra
from promptflow_icl.lm.pretrained import load_encoder
from promptflow_icl.lm.worker import Job, Worker, compute
from promptflow_icl.plain import encodable
from promptflow_icl.types import Embedder, Vectors

if TYPE_CHECKING:
    from promptflow_icl.lm.embeddings import ServerEmbedder

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

EmbedderSpec: TypeAlias = "str | Embedder | ServerEmbedder"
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

    def _windows(self, text: str) -> list[Window]:
        return [(text, 1)]

    def embed_queries(self, texts: Sequence[str], /) -> Vectors:
        return self._embed(texts, "query")

    def embed_passages(self, texts: Sequence[str], /) -> Vectors:
        return self._embed(texts, "passage")

    def _embed(self, texts: Sequence[str], role: Role) -> Vectors:
        with needs_extra("Embedding"):
            import numpy as np
        if not texts:
            return np.empty((0, 0), np.float32)
        split = [self._windows(encodable(text)) for text in texts]
        pieces, weights = zip(*(window for windows in split for window in windows), strict=True)
        vectors = np.asarray(self._encode(list(pieces), role), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(pieces) or not np.isfinite(vectors).all():
            raise LMError(f"The embedder '{self.name}' must give one finite vector for each text.")
        if len(pieces) > len(texts):
            starts = np.cumsum([0, *(len(windows) for windows in split[:-1])])
            vectors = np.add.reduceat(
                _unit(vectors) * np.array(weights, np.float32)[:, None], starts
            )
        return _unit(vectors)


class _Model(TextEmbedder):
    kind = "model"

    def __init__(self, name: str, device: str | None) -> None:
        self.name = name
        self._device = device
        self._model: Any = None
        self._worker: Worker[tuple[list[str], Role], Any] = Worker(self._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on Ray loads the model for itself."""
        return load_embedder, (self.name, self._device)

    def _handle(self, jobs: Sequence[Job[tuple[list[str], Role], Any]]) -> None:
        model = self._loaded
        for role, prompt in self.prefixes.items():
            encode = model.encode_query if role == "query" else model.encode_document
            batch = [(job, job.item[0]) for job in jobs if job.item[1] == role]
            if texts := [text for _, group in batch for text in group]:
                # On a CPU, padding costs more than a large batch saves.
                size = 8 if model.device.type == "cpu" else 128
                vectors = encode(texts, prompt=prompt, batch_size=size, show_progress_bar=False)
                for job, group in batch:
                    job.finish(vectors[: len(group)])
                    vectors = vectors[len(group) :]

    @property
    def _loaded(self) -> Any:
        if self._model is None:
            with compute:
                self._model = self._model or load_encoder("embedder", self.name, self._device)
        return self._model

    @functools.cached_property
    def _tokenizer(self) -> Any:
        # A copy, since the model turns truncation on in its own.
        own = getattr(self._loaded.tokenizer, "backend_tokenizer", self._loaded.tokenizer)
        tokenizer = type(own).from_str(own.to_str())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @property
    def prefixes(self) -> dict[Role, str]:
        return _prefixes(self.name, self._loaded.prompts)

    @functools.cached_property
    def max_tokens(self) -> int:
        taken = max(len(self._tokenizer.encode(prefix)) for prefix in self.prefixes.values())
        return int(min(self._loaded.max_seq_length or 512, 2**15)) - taken

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(encodable(text), add_special_tokens=False))

    def _windows(self, text: str) -> list[Window]:
        spans, room = (
            self._tokenizer.encode(text, add_special_tokens=False).offsets,
            self.max_tokens,
        )
        if len(spans) <= room:
            return [(text, 1)]
        groups = (spans[start : start + room] for start in range(0, len(spans), room))
        return [(text[group[0][0] : group[-1][1]], len(group)) for group in groups]

    def _encode(self, texts: list[str], role: Role) -> Any:
        # Short jobs let searches, and Ctrl-C, in between. Like lengths need the least padding.
        size = 32 if self._loaded.device.type == "cpu" else 512
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
        vectors: dict[int, Any] = {}
        for start in range(0, len(order), size):
            part = order[start : start + size]
            job = self._worker.submit(([texts[at] for at in part], role))
            vectors.update(zip(part, job.result(), strict=True))
        return [vectors[at] for at in range(len(texts))]


class _Served(TextEmbedder):
    kind = "server"

    def __init__(self, server: "ServerEmbedder", name: str) -> None:
        self._server = server
        self.name = name

    @property
    def prefixes(self) -> dict[Role, str]:
        return _prefixes(self._server.model, {})

    @property
    def max_tokens(self) -> int:
        # A prefix has no more tokens than bytes.
        return (self._server.max_tokens or 512) - len(self.prefixes["passage"])

    def count_tokens(self, text: str) -> int:
        return self._server.count_tokens(encodable(text))

    def _windows(self, text: str) -> list[Window]:
        size = len(text.encode())
        if (
            size + 8 <= self.max_tokens
            or len(text) < 2
            or self.count_tokens(text) <= self.max_tokens
        ):
            return [(text, size or 1)]
        middle = len(text) // 2
        cut = max(text.rfind(" ", middle // 2, middle), 0) or middle
        return self._windows(text[:cut]) + self._windows(text[cut:])

    def _encode(self, texts: list[str], role: Role) -> Any:
        prefix = self.prefixes[role]
        return self._server.embed([prefix + text for text in texts])


class _Given(TextEmbedder):
    """A user's object. It may also have `name`, `max_tokens` and `count_tokens`."""

    kind = "object"

    def __init__(self, given: Embedder) -> None:
        self._given = given
        self.name = getattr(given, "name", type(given).__name__)

    @property
    def prefixes(self) -> dict[Role, str]:
        return {"query": "", "passage": ""}

    @property
    def max_tokens(self) -> int:
        return getattr(self._given, "max_tokens", 256)

    def count_tokens(self, text: str) -> int:
        return int(getattr(self._given, "count_tokens", lambda text: len(text.encode()) // 4)(text))

    def _encode(self, texts: list[str], role: Role) -> Any:
        return (self._given.embed_queries if role == "query" else self._given.embed_passages)(texts)


def load_embedder(spec: EmbedderSpec = DEFAULT_EMBEDDER, device: str | None = None) -> TextEmbedder:
    """The embedder for a model's name or folder, a server's `URL` or `URL#MODEL`, or an object.

    A model loads on first use, once in a process.
    """
    if isinstance(spec, TextEmbedder):
        return spec
    if isinstance(spec, str) and not spec.lower().startswith(("http://", "https://")):
        return _shared_model(str(Path(spec).resolve()) if Path(spec).is_dir() else spec, device)
    if hasattr(spec, "embed_passages") and hasattr(spec, "embed_queries"):
        return _Given(spec)
    from promptflow_icl.lm.embeddings import ServerEmbedder

    if isinstance(spec, ServerEmbedder):
        return _Served(spec, f"{spec.url}#{spec.model}")
    if isinstance(spec, str):
        url, _, model = spec.partition("#")
        return load_embedder(ServerEmbedder(url, model or None))
    raise DefinitionError(
        "An embedder is a model's name, a server's URL, or an object with embed_queries and "
        f"embed_passages, not {type(spec).__name__}."
    )


_shared_model = functools.cache(_Model)


def _prefixes(name: str, prompts: dict[str, str | None]) -> dict[Role, str]:
    query = prompts.get("query") or ""
    passage = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), "")
    # E5 models need these, and their files do not say so.
    if not query and re.search(r"\be5-(small|base|large)(?!.*instruct)", name.lower()):
        query, passage = "query: ", "passage: "
    return {"query": query, "passage": passage}


def _unit(vectors: Any) -> Vectors:
    unit: Vectors = vectors / ((vectors**2).sum(axis=1, keepdims=True) ** 0.5).clip(min=1e-12)
    return unit
