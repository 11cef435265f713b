"""Vectors from a server's /v1/embeddings."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from promptflow_icl.errors import LMError, needs_extra
from promptflow_icl.lm import loop
from promptflow_icl.lm.endpoint import Endpoint
from promptflow_icl.lm.served import Served, find_model
from promptflow_icl.plain import encodable
from promptflow_icl.types import Vectors

_BATCH = 32
_IN_FLIGHT = 4
_SPECIAL_TOKENS = 3


class ServerEmbedder:
    """An embedding model on a server, which is first contacted when it is first needed."""

    def __init__(self, url: str, model: str | None = None, api_key: str | None = None) -> None:
        self._endpoint = Endpoint(url, api_key, concurrency=_IN_FLIGHT)
        self._model, self._arguments = model, (url, model, api_key)
        self.url = self._endpoint.url  # without any password

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on Ray connects for itself."""
        return ServerEmbedder, self._arguments

    def __repr__(self) -> str:
        return f"<embedder at {self.url}>"

    @property
    def model(self) -> str:
        return self._model or self._served.name

    @property
    def max_tokens(self) -> int | None:
        return self._served.context

    def count_tokens(self, text: str) -> int:
        """With special tokens. Without /tokenize, an upper bound: a token has a byte at least."""
        reply = self._endpoint.wait(partial(self._served.tokenize, {"prompt": encodable(text)}))
        return int(reply["count"]) if reply else len(encodable(text).encode()) + _SPECIAL_TOKENS

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit vector a text. A text that is too long is an error, never cut."""
        with needs_extra("Embedding"):
            import numpy as np
        if not texts:
            return np.zeros((0, 0), np.float32)

        async def embed_batch(served: Served, batch: Sequence[str]) -> Vectors:
            # Servers refuse an empty text.
            body = {"model": served.name, "input": [encodable(text) or " " for text in batch]}
            async with self._endpoint.call():
                with served.checking_name():
                    reply = await self._endpoint.json("/v1/embeddings", body)
            try:
                rows = {
                    row.get("index", n): row["embedding"] for n, row in enumerate(reply["data"])
                }
                vectors = np.array([rows[n] for n in range(len(batch))], np.float32)
                if vectors.ndim == 2 and vectors.size and np.isfinite(vectors).all():
                    return vectors
            except (AttributeError, KeyError, TypeError, ValueError):
                pass
            raise LMError(f"{self.url}/v1/embeddings did not give one vector for each text.")

        async def embed_all(served: Served) -> list[Vectors]:
            batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
            tasks = [asyncio.create_task(embed_batch(served, batch)) for batch in batches]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

        vectors = np.concatenate(loop.run(embed_all(self._served)))
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def close(self) -> None:
        self._endpoint.close()

    @cached_property
    def _served(self) -> Served:
        return self._endpoint.wait(partial(find_model, self._endpoint, self._model))
