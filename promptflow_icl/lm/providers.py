"""One model on a server: what the server states of it, and the routes that it has for it.

`ServedModel` speaks the plain OpenAI protocol. Each subclass adds what its server has beyond that.
"""

import contextlib
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import quote

from promptflow_icl.errors import LMError, LMUnavailable
from promptflow_icl.lm.endpoint import Endpoint
from promptflow_icl.lm.profile import ConstraintStyle, Profile
from promptflow_icl.lm.responses import Forbidden, Rejected, read_bytes, read_json
from promptflow_icl.lm.turns import thinking_switch
from promptflow_icl.lm.weights import fingerprint, hub_snapshot

Json = dict[str, Any]

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


class NotFound(LMUnavailable):
    """The server lacks the model, or the route."""


class ServedModel:
    provider: ClassVar = "openai"
    # The ways to send a constraint that are worth a probe, the best first.
    constraint_styles: ClassVar[tuple[ConstraintStyle, ...]] = ("schema", "object")
    # Whether it continues the text that `render` gives, adding no template of its own.
    takes_rendered: ClassVar = False
    # Whether it is known to take all of our fields, and never to cut a prompt in silence.
    is_known: ClassVar = False
    # Whether it has a route that counts tokens.
    counts = False

    def __init__(
        self, endpoint: Endpoint, api_path: str, name: str, cards: Mapping[str, Json]
    ) -> None:
        self.endpoint, self.api_path, self.name = endpoint, api_path, name
        self.cards, self.card = cards, cards.get(name, {})
        self.context = stated_count(
            *map(self.card.get, ("max_model_len", "context_length", "context_window"))
        )
        # How many requests it works on at once, where it states a small number.
        self.slots: int | None = None
        # What the name stands for, as far as can be seen. Empty if nothing can.
        self.weights = ""

    async def read_details(self) -> None:
        """Complete the attributes. It needs no work of the model, and may be done often."""
        created = stated_count(self.card.get("created")) or 0
        # Many servers give the time of the request here, which says nothing of the model.
        dated = created if created < time.time() - 60 else 0
        self.weights = " ".join(str(mark) for mark in (self.card.get("root"), dated) if mark)

    async def stated_profile(self) -> Profile:
        return Profile(context=self.context)

    async def render(self, prompt: Json) -> str | None:
        """The text that the chat template makes of a prompt's fields. None if it is not shown."""
        return None

    async def count(self, prompt: Json) -> int | None:
        """The tokens of a prompt's fields. None if the server does not count."""
        return None

    def thinking_fields(self, on: bool) -> Json:
        off = {} if on else {"reasoning_effort": "none"}
        return {"chat_template_kwargs": thinking_switch(on), **off}

    def rendered_fields(self, text: str) -> Json:
        return {"prompt": text}

    def route(self, body: Json) -> tuple[str, Json]:
        """Where a generation in the OpenAI format goes, and the body to send there."""
        return self.api_path + ("/chat/completions" if "messages" in body else "/completions"), body

    def as_openai(self, event: Json) -> Json:
        """A reply to that, or one event of its stream, in the OpenAI format."""
        return event

    async def embed(self, texts: Sequence[str]) -> list[Any]:
        body = {"model": self.name, "input": texts}
        rows = (await self.endpoint.json(f"{self.api_path}/embeddings", body, queue=True))["data"]
        by_index = {row.get("index", place): row["embedding"] for place, row in enumerate(rows)}
        return [by_index[place] for place in range(len(texts))]

    def unknown_name(self, error: Rejected) -> NotFound | None:
        """The server judges the name, since some take aliases that they do not list."""
        unlisted = self.cards and self.name not in self.cards
        if error.status == 404 or (unlisted and self.name in error.reason):
            return NotFound(f"{error} It serves: {listed(self.endpoint, self.cards)}.")
        return None


class Vllm(ServedModel):
    provider = "vllm"
    constraint_styles = ("native", "schema")
    takes_rendered = is_known = True
    counts = True

    async def read_details(self) -> None:
        # A LoRA adapter has the context of its parent, and stands on its weights.
        parent = self.cards.get(str(self.card.get("parent")), {})
        self.context = self.context or stated_count(parent.get("max_model_len"))
        cards = [card for card in (self.card, parent) if card.get("root")]
        self.weights = " ".join([await self._weights_of(card) for card in cards])

    async def _weights_of(self, card: Json) -> str:
        root, is_local = str(card["root"]), self.endpoint.address.is_local
        files, changed = fingerprint(root) if is_local else ("", 0.0)
        if not (files or card.get("parent")) and _HUB_NAME.fullmatch(root):
            return str((is_local and hub_snapshot(root)) or root)
        # It may have loaded other weights if the files cannot be seen, or changed after it started.
        started = await self._start_time()
        return f"{root} {files} {started if changed > started or not files else ''}"

    async def _start_time(self) -> float:
        with contextlib.suppress(Rejected, Forbidden, ValueError):
            page = await self.endpoint.request("/metrics", None, read_bytes, queue=False)
            if found := re.search(rb"(?m)^process_start_time_seconds (\S+)", page):
                return float(found[1])
        return 0.0

    async def stated_profile(self) -> Profile:
        return Profile(context=self.context, continues=True)

    async def tokenize(self, prompt: Json, queue: bool = False) -> Json:
        """The reply of /tokenize. Empty behind a gateway that hides or forbids the route."""
        if self.counts:
            body = {"model": self.name, **prompt}
            try:
                return await self.endpoint.request("/tokenize", body, read_json, queue=queue)
            except LMError as error:
                hidden = isinstance(error, Rejected) and error.status in (404, 405)
                if not (hidden or isinstance(error, Forbidden)):
                    raise
                self.counts = False
        return {}

    async def render(self, prompt: Json) -> str | None:
        try:
            tokens = (await self.tokenize(prompt)).get("tokens")
        except Rejected:
            return None
        body = {"model": self.name, "tokens": tokens}
        return _text(tokens and (await self.endpoint.optional("/detokenize", body)).get("prompt"))

    async def count(self, prompt: Json) -> int | None:
        return stated_count((await self.tokenize(prompt)).get("count"))

    def rendered_fields(self, text: str) -> Json:
        return {"prompt": text, "add_special_tokens": False}

    def thinking_fields(self, on: bool) -> Json:
        return {"chat_template_kwargs": thinking_switch(on)}


class LlamaCpp(ServedModel):
    provider = "llama.cpp"
    constraint_styles = ("grammar", "schema")
    takes_rendered = is_known = True
    counts = True

    async def read_details(self) -> None:
        # With one model loaded, it would answer to any name.
        aliases = [a for card in self.cards.values() for a in card.get("aliases") or ()]
        if not self.card and self.name not in aliases:
            raise no_such_model(self)
        meta = self.card.get("meta") or {}
        props = await self.endpoint.optional(f"/props?model={quote(self.name, safe='')}")
        settings = props.get("default_generation_settings") or {}
        self.context = stated_count(settings.get("n_ctx"), meta.get("n_ctx"))
        self.slots = stated_count(props.get("total_slots"))
        path = _text(props.get("model_path")) or ""
        files = fingerprint(path)[0] if path and self.endpoint.address.is_local else ""
        # Fine-tuned weights keep their size, so a file that cannot be seen is trusted only until
        # the next start, when the server draws a new marker.
        unseen = "" if files else f"{props.get('media_marker')} {meta.get('size')}"
        self.weights = f"{path} {files} {unseen}"

    async def stated_profile(self) -> Profile:
        return Profile(context=self.context, max_samples=self.slots)

    async def render(self, prompt: Json) -> str | None:
        reply = await self.endpoint.optional("/apply-template", {"model": self.name, **prompt})
        return _text(reply.get("prompt"))

    async def count(self, prompt: Json) -> int | None:
        text = await self.render(prompt) if "messages" in prompt else prompt["prompt"]
        body = {"model": self.name, "content": text, "add_special": True}
        tokens = text and (await self.endpoint.optional("/tokenize", body)).get("tokens")
        return len(tokens) if isinstance(tokens, list) and tokens else None

    def thinking_fields(self, on: bool) -> Json:
        return {"chat_template_kwargs": thinking_switch(on)}

    def route(self, body: Json) -> tuple[str, Json]:
        own = {"repeat_penalty": body["repetition_penalty"]} if "repetition_penalty" in body else {}
        if "prompt" in body and (shape := body.get("response_format", {}).get("json_schema")):
            own["json_schema"] = shape["schema"]  # This route ignores response_format.
        if body.get("n", 1) > 1:
            # Its usage is that of one sample, so the others' tokens are counted in the stream.
            own |= {"stream": True, "stream_options": {"include_usage": True}}
        return super().route(own | body)


def stated_count(*values: object) -> int | None:
    """The first that is a whole number above 0."""
    return next((value for value in values if type(value) is int and value > 0), None)


def listed(endpoint: Endpoint, cards: Mapping[str, Json]) -> str:
    return endpoint.address.redact(", ".join(cards)) or "no model by name"


def no_such_model(model: ServedModel) -> LMUnavailable:
    served = listed(model.endpoint, model.cards)
    return LMUnavailable(f"{model.endpoint.url} has no model '{model.name}'. It serves: {served}.")


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
