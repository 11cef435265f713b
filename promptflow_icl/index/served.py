"""An embedder on a server, through /v1/embeddings."""

import asyncio
from array import array
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from promptflow_icl.errors import LMError
from promptflow_icl.index.embedding import Role, TextEmbedder, Window, prefixes_of
from promptflow_icl.lm import loop
from promptflow_icl.lm.endpoint import Endpoint
from promptflow_icl.lm.served import Served, find_model
from promptflow_icl.plain import encodable

_BATCH = 32
_IN_FLIGHT = 4
_SPECIAL_TOKENS = 3


class ServerEmbedder(TextEmbedder):
    """For `URL` or `URL#MODEL`. With the model named, no request is sent before first use."""

    kind = "server"

    def __init__(self, spec: str) -> None:
        url, _, self._model = spec.partition("#")
        self._spec, self._endpoint = spec, Endpoint(url, concurrency=_IN_FLIGHT)
        self._model = self._model or self._served.name
        self.name = f"{self._endpoint.url}#{self._model}"  # Without any password.

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on Ray connects for itself."""
        return ServerEmbedder, (self._spec,)

    @cached_property
    def _served(self) -> Served:
        find = partial(find_model, self._endpoint, self._model or None)
        return self._endpoint.wait(partial(self._endpoint.hedged, find))

    @property
    def prefixes(self) -> dict[Role, str]:
        return prefixes_of(self._model, {})

    @property
    def max_tokens(self) -> int:
        # A prefix has no more tokens than bytes.
        return (self._served.context or 512) - len(self.prefixes["passage"])

    def count_tokens(self, text: str) -> int:
        """With special tokens. Without /tokenize, an upper bound: a token has a byte at least."""
        reply = self._endpoint.wait(partial(self._served.tokenize, {"prompt": encodable(text)}))
        return int(reply["count"]) if reply else len(encodable(text).encode()) + _SPECIAL_TOKENS

    def _windows(self, text: str) -> list[Window]:
        size, room = len(text.encode()), self.max_tokens
        if size + 8 <= room or len(text) < 2 or self.count_tokens(text) <= room:
            return [(text, size or 1)]
        middle = len(text) // 2
        cut = max(text.rfind(" ", middle // 2, middle), 0) or middle
        return self._windows(text[:cut]) + self._windows(text[cut:])

    def _encode(self, texts: list[str], role: Role) -> Any:
        # Servers refuse an empty text.
        texts, served = [self.prefixes[role] + text or " " for text in texts], self._served

        async def encode_all() -> list[list[Any]]:
            batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
            tasks = [asyncio.create_task(self._batch(served, batch)) for batch in batches]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

        return [vector for batch in loop.run(encode_all()) for vector in batch]

    async def _batch(self, served: Served, texts: Sequence[str]) -> list[Any]:
        async with self._endpoint.call():
            with served.checking_name():
                body = {"model": served.name, "input": texts}
                reply = await self._endpoint.json("/v1/embeddings", body)
        try:
            rows = {row.get("index", n): row["embedding"] for n, row in enumerate(reply["data"])}
            return [array("f", rows[n]) for n in range(len(texts))]
        except (AttributeError, KeyError, TypeError):
            raise LMError(f"{self.name} did not give one vector for each text.") from None
