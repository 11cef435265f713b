"""Embedders: a sentence-transformers model, a server, or the user's own object."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.engines.pretrained import load_encoder
from promptflow_icl.engines.worker import Job, Worker, compute
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.index.embedding import Kind, Role, TextEmbedder, Window, prefixes_of
from promptflow_icl.index.onnx_bert import Bert, load_int8
from promptflow_icl.plain import encodable
from promptflow_icl.types import Embedder

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

EmbedderSpec: TypeAlias = str | Embedder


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
        for role in self.prefixes:
            batch = [(job, job.item[0]) for job in jobs if job.item[1] == role]
            if texts := [text for _, group in batch for text in group]:
                vectors = self._run(texts, role)
                for job, group in batch:
                    job.finish(vectors[: len(group)])
                    vectors = vectors[len(group) :]

    def _run(self, texts: list[str], role: Role) -> Any:
        if isinstance(model := self._loaded, Bert):
            # A query is short, and in float32 it suits vectors of any precision.
            return model.embed(texts, int8=role == "passage")
        encode = model.encode_query if role == "query" else model.encode_document
        # On a CPU, padding costs more than a large batch saves.
        size = 8 if self._on_cpu else 128
        return encode(texts, prompt=self.prefixes[role], batch_size=size, show_progress_bar=False)

    @property
    def _on_cpu(self) -> bool:
        return isinstance(self._loaded, Bert) or self._loaded.device.type == "cpu"

    @property
    def _loaded(self) -> Any:
        if self._model is None:
            with compute:
                self._model = (
                    self._model
                    or load_int8("embedder", self.name, self._device)
                    or load_encoder("embedder", self.name, self._device)
                )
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
        return prefixes_of(self.name, getattr(self._loaded, "prompts", {}))

    @functools.cached_property
    def max_tokens(self) -> int:
        taken = max(len(self._tokenizer.encode(prefix)) for prefix in self.prefixes.values())
        return int(min(self._loaded.max_seq_length or 512, 2**15)) - taken

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(encodable(text), add_special_tokens=False))

    def knows(self, word: str) -> bool:
        return self.count_tokens(word) == 1

    def _windows(self, text: str) -> list[Window]:
        spans = self._tokenizer.encode(text, add_special_tokens=False).offsets
        room = self.max_tokens
        if len(spans) <= room:
            return [(text, 1)]
        groups = (spans[start : start + room] for start in range(0, len(spans), room))
        return [(text[group[0][0] : group[-1][1]], len(group)) for group in groups]

    def _encode(self, texts: list[str], role: Role) -> Any:
        # Short jobs let searches, and Ctrl-C, in between. Like lengths need the least padding.
        size = 32 if self._on_cpu else 512
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
        vectors: dict[int, Any] = {}
        for start in range(0, len(order), size):
            part = order[start : start + size]
            job = self._worker.submit(([texts[at] for at in part], role))
            vectors.update(zip(part, job.result(), strict=True))
        return [vectors[at] for at in range(len(texts))]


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
    if isinstance(spec, str) and spec.lower().startswith(("http://", "https://")):
        from promptflow_icl.index.served import ServerEmbedder

        return ServerEmbedder(spec)
    if isinstance(spec, str):
        return _shared_model(str(Path(spec).resolve()) if Path(spec).is_dir() else spec, device)
    if hasattr(spec, "embed_passages") and hasattr(spec, "embed_queries"):
        return _Given(spec)
    raise DefinitionError(
        "An embedder is a model's name, a server's URL, or an object with embed_queries and "
        f"embed_passages, not {type(spec).__name__}."
    )


def recorded_embedder(folder: Path, name: str, kind: Kind, device: str | None) -> TextEmbedder:
    """The model that the index in `folder` names. An object or a server must be given again."""
    if kind == "object":
        raise DataError(f"{folder} was built with an object, {name}. Pass it again as embedder=.")
    # The index may be a stranger's, so nothing goes to a server on its word alone.
    if kind == "server" or "://" in name:
        raise DataError(
            f"{folder} was embedded by the server {name}. To send your text there, name it "
            "yourself: with --embedder, or embedder= in Python."
        )
    return load_embedder(name, device)


_shared_model = functools.cache(_Model)
