"""Which model a server serves, and how many tokens it makes of a text."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from promptflow_icl.errors import LMError, LMUnavailable
from promptflow_icl.lm.endpoint import Endpoint, Forbidden, Rejected


@dataclass
class Served:
    """One model of a server, as /v1/models lists it."""

    endpoint: Endpoint
    name: str
    names: list[str]
    context: int | None
    is_vllm: bool
    # What the name stands for, where the server tells: a name can be given to other weights.
    root: str
    _tokenizes: bool = True

    async def tokenize(self, body: Mapping[str, Any]) -> dict[str, Any] | None:
        """The reply of vLLM's /tokenize, with its `count`; None from a server that lacks it."""
        if self._tokenizes:
            try:
                reply = await self.endpoint.json("/tokenize", {"model": self.name, **body})
                if isinstance(reply.get("count"), int):
                    return reply
            except LMError as error:
                # A gateway in front of vLLM hides or forbids the routes that it does not know.
                hidden = isinstance(error, Rejected) and error.status in (404, 405)
                if self.is_vllm and not (hidden or isinstance(error, Forbidden)):
                    raise
            self._tokenizes = False
        return None

    @contextlib.contextmanager
    def checking_name(self) -> Iterator[None]:
        """The server judges the name, since some take aliases that they do not list."""
        try:
            yield
        except Rejected as error:
            unlisted = self.names and self.name not in self.names
            if error.status == 404 or (unlisted and self.name in str(error)):
                served = ", ".join(self.names) or "no model by name"
                raise LMUnavailable(f"{error} It serves: {served}.") from None
            raise


async def find_model(endpoint: Endpoint, name: str | None) -> Served:
    try:
        listed = (await endpoint.json("/v1/models")).get("data")
    except Rejected as error:
        if name is None:
            raise LMUnavailable(f"{error} Check the address, or give model=.") from None
        listed = None
    cards = {
        endpoint.redact(str(card["id"])) if name is None else str(card["id"]): card
        for card in (listed if isinstance(listed, list) else [])
        if isinstance(card, dict) and "id" in card
    }
    names = [endpoint.redact(served) for served in cards]
    if name is None:
        # vLLM lists one model once for each name that it was given.
        if len({str(card.get("root") or own) for own, card in cards.items()}) != 1:
            served = ", ".join(names) or "no model by name"
            raise LMUnavailable(f"{endpoint.url} serves {served}. Choose one with model=.")
        name = next(iter(cards))
    card = cards.get(name, {})
    # A LoRA adapter has the context of its parent.
    length = card.get("max_model_len") or cards.get(card.get("parent", ""), {}).get("max_model_len")
    context = length or (card.get("meta") or {}).get("n_ctx")
    context = context or card.get("context_length") or card.get("context_window")
    return Served(
        endpoint,
        name,
        names,
        context if isinstance(context, int) else None,
        is_vllm=bool(length) and card.get("owned_by", "vllm") == "vllm",
        root=str(card.get("root", "")),
    )
