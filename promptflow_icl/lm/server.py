"""A model behind vLLM, llama.cpp, Ollama or another OpenAI-compatible server."""

import contextlib
import hashlib
import json
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Literal

import httpx

from promptflow_icl.errors import LMError
from promptflow_icl.lm import loop, probes
from promptflow_icl.lm.address import parse_address, split_model
from promptflow_icl.lm.backend import CONCURRENCY, Backend
from promptflow_icl.lm.endpoint import TIMEOUT, Endpoint
from promptflow_icl.lm.listing import find_model
from promptflow_icl.lm.profile import Profile
from promptflow_icl.lm.providers import ServedModel
from promptflow_icl.lm.sampler import sample
from promptflow_icl.lm.scoring import score
from promptflow_icl.lm.sender import Sender
from promptflow_icl.lm.turns import thinking_switch
from promptflow_icl.lm.wire import Settings
from promptflow_icl.types import ModelInfo, Prompt, Reply, Request

# A hosted API's list of models is long and says little, so it is read at most this often.
_HOSTED_LIST_SECONDS = 5


class ServerLM(Backend):
    """The HTTP client. It first contacts the server when it is first used."""

    _may_restart = True

    def __init__(
        self,
        spec: str,
        model: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
        concurrency: int | None = None,
        mode: Literal["chat", "completion"] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        thinking: bool | None = None,
    ) -> None:
        url, self._name = split_model(spec, model)
        address = parse_address(url, api_key, headers)
        self._endpoint = Endpoint(address, timeout, concurrency or CONCURRENCY, self._may_restart)
        self.url = address.url
        self._concurrency, self._mode = concurrency, mode
        extra = dict(extra_body or {})
        variables = extra.pop("chat_template_kwargs", {})
        if thinking is None:  # The switch may have been given as a field instead.
            by_field = extra.get("reasoning_effort", "none") != "none"
            thinking = by_field or any(map(variables.get, thinking_switch(True)))
        self._settings = Settings(thinking, extra, variables)

        self._model: ServedModel | None = None
        self._listed_at = -math.inf
        self._sender: Sender | None = None
        self._info: tuple[Profile, ModelInfo] | None = None
        self._listing: loop.Shared[ServedModel] = loop.Shared()
        self._examination: loop.Shared[Sender] = loop.Shared()
        self._constraint_probe: loop.Shared[None] = loop.Shared()

    def __repr__(self) -> str:
        return f"<model at {self._endpoint.url}>"

    @property
    def profile(self) -> Profile:
        """What is known so far."""
        return (self._sender or loop.run(self._examined())).profile

    @property
    def info(self) -> ModelInfo:
        sender = self._sender or loop.run(self._examined())
        known, own = self._info, sender.profile
        if known is None or known[0] is not own:
            abilities = own.continues, own.calls_tools, own.thinks
            known = self._info = (
                own,
                ModelInfo(sender.model.name, own.mode, own.context, *abilities),
            )
        return known[1]

    @property
    def provider(self) -> str:
        return (self._model or loop.run(self._listed())).provider

    @property
    def concurrency(self) -> int:
        if self._concurrency is None and self._model is None:
            # A server that is down is for the calls themselves to report.
            with contextlib.suppress(LMError, TimeoutError):
                loop.spawn(self._listed()).result(timeout=2)
        return self._concurrency or (self._model and self._model.slots) or CONCURRENCY

    @property
    def options(self) -> Mapping[str, Any]:
        own = self._settings
        switch = thinking_switch(True) if own.thinking else {}
        return {**own.template_variables, **switch, **own.extra_body}

    def identify(self) -> Future[str]:
        return loop.spawn(self._identify())

    def count_tokens(self, prompt: Prompt, /) -> int:
        async def count() -> int:
            return await (await self._examined()).count(Request(prompt=prompt))

        return loop.run(count())

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        return loop.spawn(self._generate(request, on_text))

    def close(self) -> None:
        self._endpoint.close()

    async def _generate(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        sender = self._sender or await self._examined()
        if request.candidates:
            # A candidate follows the prompt at once, which leaves no place for a thought.
            direct = replace(sender.settings, thinking=False)
            return await score(Sender(sender.model, direct, sender.profile), request)
        while request.constraint and sender.profile.constraints is None:
            await self._constraint_probe.join(lambda: probes.find_constraint_style(sender))
        return await sample(sender, request, on_text)

    async def _identify(self) -> str:
        model = self._model
        hosted = model and not (model.is_known or self._endpoint.address.is_local)
        if not (model and hosted and time.monotonic() < self._listed_at + _HOSTED_LIST_SECONDS):
            model = await self._listed()
        facts = [model.name, self._weights(model), self._mode, self.options]
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=dict).encode()).hexdigest()

    def _weights(self, model: ServedModel) -> str:
        # Where nothing is stated, two hosts may mean different things by one name.
        return model.weights or str(httpx.URL(self.url).copy_with(port=None))

    async def _listed(self) -> ServedModel:
        """The model as the server lists it now. If that is another, its profile is found anew."""

        async def find() -> ServedModel:
            old, new = self._model, await find_model(self._endpoint, self._name)
            self._listed_at = time.monotonic()
            if old and (old.name, old.weights) == (new.name, new.weights):
                return old
            self._model, self._sender = new, None
            return new

        return await self._listing.join(find)

    async def _examined(self) -> Sender:
        async def examine() -> Sender:
            model = self._model or await self._listed()
            try:
                sender = await probes.examine(model, self._settings, self._mode)
            except LMError:
                self._model = None  # The next call starts afresh.
                raise
            if model is self._model:
                self._sender = sender
            return sender

        return self._sender or await self._examination.join(examine)
