"""An embedder on a server: vLLM, llama.cpp, Ollama, or any with /v1/embeddings."""

import contextlib
import json
import re
from array import array
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from promptflow_icl.errors import ContextOverflow, DefinitionError, LMError
from promptflow_icl.index.embedding import Role, TextEmbedder, Window, prefixes_of
from promptflow_icl.lm import loop, overflow
from promptflow_icl.lm.address import parse_address, split_model
from promptflow_icl.lm.endpoint import Endpoint
from promptflow_icl.lm.listing import find_model
from promptflow_icl.lm.providers import LlamaCpp, ServedModel
from promptflow_icl.lm.responses import Rejected
from promptflow_icl.plain import encodable

_BATCH = 32
_IN_FLIGHT = 4
_SPECIAL_TOKENS = 3
# Also the most that llama.cpp embeds at once by default, whatever context it states.
_USUAL_CONTEXT = 512
_OPTIONS: dict[str, Role] = {"query_prefix": "query", "passage_prefix": "passage"}

# No server states a model's prefixes, so those of the common families are known by name.
_SEARCHING = "Represent this sentence for searching relevant passages: "
_INSTRUCTION = (
    "Instruct: Given a web search query, retrieve relevant passages that answer the query"
)
_FAMILIES = {
    "nomic-embed-text": ("search_query: ", "search_document: "),
    "qwen3-embedding": (f"{_INSTRUCTION}\nQuery:", ""),
    "e5-.*instruct": (f"{_INSTRUCTION}\nQuery: ", ""),
    "embeddinggemma": ("task: search result | query: ", "title: none | text: "),
    r"arctic-embed(2|.*v2)": ("query: ", ""),
    r"arctic-embed|mxbai-embed-large|bge-(small|base|large)(?!-zh)": (_SEARCHING, ""),
}


class ServerEmbedder(TextEmbedder):
    """For `URL`, `URL#MODEL`, or that with `?query_prefix=...&passage_prefix=...` after it.

    With the model named, no request is sent before first use. `prefixes` are those that an index
    was built with. They stand in for the model's own, but not for those in the spec.
    """

    kind = "server"

    def __init__(self, spec: str, prefixes: Mapping[Role, str] | None = None) -> None:
        address, _, options = spec.partition("?")
        url, self._named = split_model(address)
        self._spec, self._given = spec, {**(prefixes or {}), **_parse_prefixes(options)}
        self._endpoint = Endpoint(parse_address(url), concurrency=_IN_FLIGHT)
        self.name = f"{self._endpoint.url}#{self._named or self._model.name}"  # With no password.

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on Ray connects for itself."""
        return ServerEmbedder, (self._spec, self._given)

    def as_built(self, prefixes: Mapping[Role, str]) -> "ServerEmbedder":
        """The spec's own prefixes still stand."""
        return ServerEmbedder(self._spec, prefixes)

    @cached_property
    def _model(self) -> ServedModel:
        async def find() -> ServedModel:
            model = await find_model(self._endpoint, self._named)
            await model.stated_profile()  # Ollama states the context only then.
            return model

        return loop.run(find())

    @cached_property
    def prefixes(self) -> dict[Role, str]:
        if len(self._given) == len(_OPTIONS):
            return self._given
        root = str(self._model.card.get("root") or "")
        name = f"{self._model.name} {root}".lower()
        own = prefixes_of(name, _prompts(root) if self._endpoint.address.is_local else {})
        known = (pair for family, pair in _FAMILIES.items() if re.search(family, name))
        if not any(own.values()):
            own["query"], own["passage"] = next(known, ("", ""))
        return own | self._given

    @property
    def max_tokens(self) -> int:
        context = self._model.context or _USUAL_CONTEXT
        if isinstance(self._model, LlamaCpp):
            context = min(context, _USUAL_CONTEXT)
        return context - max(map(overflow.estimate_text, self.prefixes.values()))

    def count_tokens(self, text: str) -> int:
        """With special tokens. It is an estimate where the server does not count."""
        model = self._model
        counted = model.counts and loop.run(model.count({"prompt": encodable(text)}))
        return counted or overflow.estimate_text(text) + _SPECIAL_TOKENS

    def _windows(self, text: str) -> list[Window]:
        size, room = len(text.encode()), self.max_tokens
        if size + 8 <= room or len(text) < 2 or self.count_tokens(text) <= room:
            return [(text, size or 1)]
        return [window for half in _halves(text) for window in self._windows(half)]

    def _encode(self, texts: list[str], role: Role) -> Any:
        model, prefix = self._model, self.prefixes[role]
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        done = loop.run(loop.gather(self._batch(model, prefix, batch) for batch in batches))
        return [vector for batch in done for vector in batch]

    async def _batch(self, model: ServedModel, prefix: str, texts: Sequence[str]) -> list[Any]:
        try:
            # Servers refuse an empty text.
            rows = await model.embed([prefix + text or " " for text in texts])
            return [array("f", row) for row, _ in zip(rows, texts, strict=True)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise LMError(f"{self.name} did not give one vector for each text.") from None
        except Rejected as error:
            if not overflow.says_too_long(error):
                raise model.unknown_name(error) or error from None
            if len(texts) == 1 and len(texts[0]) < _USUAL_CONTEXT // 8:
                raise ContextOverflow(str(error)) from None
        # An estimate was too low. The text that is at fault gets the mean of its halves.
        if len(texts) > 1:
            alone = await loop.gather(self._batch(model, prefix, [text]) for text in texts)
            return [vector for [vector] in alone]
        first, second = await self._batch(model, prefix, _halves(texts[0]))
        return [array("f", ((a + b) / 2 for a, b in zip(first, second, strict=True)))]


def _halves(text: str) -> tuple[str, str]:
    middle = len(text) // 2
    cut = max(text.rfind(" ", middle // 2, middle), 0) or middle
    return text[:cut], text[cut:]


def _parse_prefixes(options: str) -> dict[Role, str]:
    given = dict(parse_qsl(options, keep_blank_values=True))
    if not given.keys() <= _OPTIONS.keys():
        # What was given is not repeated, as it may be a key.
        raise DefinitionError(f"An embedder's URL takes only {' and '.join(_OPTIONS)} after a ?.")
    return {_OPTIONS[name]: text for name, text in given.items()}


def _prompts(folder: str) -> dict[str, str | None]:
    """Those that a sentence-transformers model lists, if vLLM serves it from a folder here."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if Path(folder).is_absolute():
            config = Path(folder, "config_sentence_transformers.json").read_bytes()
            return dict(json.loads(config)["prompts"])
    return {}
