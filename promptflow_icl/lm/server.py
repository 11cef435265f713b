"""A model behind a running vLLM, or another OpenAI-compatible server."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import asdict, replace
from typing import Any, Literal

from promptflow_icl.errors import LMError
from promptflow_icl.lm import loop, wire
from promptflow_icl.lm.backend import Backend
from promptflow_icl.lm.endpoint import Endpoint, Rejected
from promptflow_icl.lm.scoring import score
from promptflow_icl.lm.served import Served, find_model
from promptflow_icl.lm.transcript import THINKING_ROOM, Transcript
from promptflow_icl.lm.turns import chat_arguments, thinking_switch
from promptflow_icl.types import (
    END_THINK,
    THINK,
    Completion,
    Message,
    ModelInfo,
    Prompt,
    Reply,
    Request,
    Usage,
)

_MAX_STOPS = 4
# vLLM's own fields, and some that strict servers lack. One that a server names in a 400 is dropped.
_OPTIONAL_FIELDS = {
    *wire.NEUTRAL_SAMPLING,
    *("structured_outputs", "response_format", "stream_options", "seed"),
    *("continue_final_message", "add_generation_prompt"),
}
_GREETING = Prompt(messages=(Message("user", "Hello"),))
# vLLM shows its chat template. Elsewhere, only a thought's end shows that the template opens one.
_PROBE_TOKENS, _BLIND_PROBE_TOKENS = 4, 256


class ServerLM(Backend):
    """The HTTP client. It first contacts the server when it is first used."""

    def __init__(
        self,
        endpoint: Endpoint,
        model: str | None = None,
        mode: Literal["chat", "completion"] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        thinking: bool | None = None,
    ) -> None:
        self._endpoint = endpoint
        self._model = model
        self._mode = mode
        self._extra = dict(extra_body or {})
        self._template = {
            **thinking_switch(thinking),
            **self._extra.pop("chat_template_kwargs", {}),
        }
        self._discovery: asyncio.Task[Served] | None = None
        self._served: Served | None = None
        # What the server's replies have taught us.
        self._thinks = bool(thinking)
        self._opens_thought = False
        self._takes_system = True
        self._unknown_fields: set[str] = set()
        # A key like "EMPTY" is also a word that a right answer may hold.
        masks = {key: "***" for key in endpoint.secrets if len(key) > 7 and not key.isalpha()}
        self._replacements = wire.REJOINED | masks

    def __repr__(self) -> str:
        return f"<model at {self._endpoint.url}>"

    @property
    def info(self) -> ModelInfo:
        served = self._served or loop.run(self._discovered())
        mode = self._mode or "chat"
        return ModelInfo(served.name, mode, served.context, thinks=self._thinks)

    @property
    def identity(self) -> str:
        served = self._served or loop.run(self._discovered())
        settings = [served.name, served.root, self._mode, self._template, self._extra]
        return json.dumps([self._origin(), *settings], sort_keys=True)

    @property
    def options(self) -> Mapping[str, Any]:
        return self._template | self._extra

    def count_tokens(self, prompt: Prompt, /) -> int:
        return self._endpoint.wait(lambda: self._count(prompt))

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        return loop.spawn(self._generate(request, on_text))

    def close(self) -> None:
        self._endpoint.close()

    def _origin(self) -> str:
        return self._endpoint.url

    async def _discovered(self) -> Served:
        if self._served is not None:
            return self._served
        # All waiting calls share one attempt. The next call after a failure makes another.
        if self._discovery is None or self._discovery.done():
            self._discovery = asyncio.create_task(self._discover())
            # Its error counts as seen, even if every caller has left.
            self._discovery.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._discovery)

    async def _discover(self) -> Served:
        async with self._endpoint.call(queue=False):
            self._served = await self._endpoint.hedged(self._examine)
        return self._served

    async def _examine(self) -> Served:
        served = await find_model(self._endpoint, self._model)
        with served.checking_name():
            self._mode = self._mode or await self._find_mode(served)
            if self._mode == "chat" and served.is_vllm:
                body = {**self._prompt_fields(_GREETING, True), "return_token_strs": True}
                tokens = (await served.tokenize(body) or {}).get("token_strs") or []
                ending = "".join(map(str, tokens[-8:])).rpartition(END_THINK)[2]
                self._opens_thought |= THINK in ending
                self._thinks |= self._opens_thought
        return served

    async def _find_mode(self, served: Served) -> Literal["chat", "completion"]:
        room = _PROBE_TOKENS if served.is_vllm else _BLIND_PROBE_TOKENS
        body = {"model": served.name, **self._prompt_fields(_GREETING, True), "max_tokens": room}
        reader = wire.Reader(self._endpoint, lambda _: Transcript())
        try:
            await self._endpoint.request("/v1/chat/completions", body, reader.read)
        except Rejected as error:
            no_route = error.status in (404, 405) and served.name in served.names
            if no_route or re.search(r"chat[ _]template|not a chat model", str(error), re.I):
                return "completion"
            if served.name not in served.names:
                raise
        self._thinks |= reader.thought
        self._opens_thought |= reader.unopened
        return "chat"

    async def _count(self, prompt: Prompt) -> int:
        served, had_system = await self._discovered(), self._takes_system
        try:
            reply = await served.tokenize(self._prompt_fields(prompt, self._mode == "chat"))
        except Rejected as error:
            if not (had_system and self._refuses_system(error)):
                raise
            return await self._count(prompt)
        if reply is not None:
            return int(reply["count"])
        # An estimate, on the high side for prose. If it is too low, the server says so.
        return len(wire.defuse(str(prompt)).encode()) // 3 + 8 * len(prompt.messages) + 1

    async def _generate(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        # Greedy samples are all alike, and vLLM refuses to make more than one.
        wanted = request.n if request.temperature > 0 else 1
        samples: list[Completion] = []
        usage = Usage()
        async with self._endpoint.call():
            served = await self._discovered()
            if request.candidates:
                return await score(served, request, self._fields_to_score)
            while len(samples) < wanted:  # Some servers ignore n.
                rest, got = request, len(samples)
                if wanted - got != request.n:
                    rest = replace(request, n=wanted - got, seed=request.seed + got)
                with served.checking_name():
                    more, cost = await self._ask(served, rest, on_text, self._thinks)
                on_text = None
                samples += more[: rest.n]
                usage += cost
        return Reply(tuple(samples * (request.n // wanted)), usage)

    async def _ask(
        self, served: Served, request: Request, on_text: Callable[[str], None] | None, thinks: bool
    ) -> tuple[list[Completion], Usage]:
        """One request, asked again in another way if the reply shows that it must be."""
        had_system = self._takes_system
        body = await self._body(served, request, on_text is not None, thinks)
        opened = self._opens_thought and "continue_final_message" not in body
        reader = wire.Reader(
            self._endpoint,
            lambda index: Transcript(
                request.stop, None if index else on_text, opened, self._replacements
            ),
        )
        path = "/v1/chat/completions" if self._mode == "chat" else "/v1/completions"
        try:
            samples = await self._endpoint.request(path, body, reader.read)
        except Rejected as error:
            ours = (_OPTIONAL_FIELDS & body.keys()) - self._extra.keys()
            if not served.is_vllm and (named := ours & set(re.findall(r"\w+", str(error)))):
                self._unknown_fields |= named
            elif not (had_system and self._refuses_system(error)):
                raise
            return await self._ask(served, request, on_text, thinks)
        self._opens_thought |= reader.unopened and self._mode == "chat"
        if reader.thought and not thinks:
            # A base model has no end but its stops, so it keeps them until it thinks again.
            self._thinks = self._mode == "chat"
            if not reader.streamed and any(sample.cut or not sample.text for sample in samples):
                samples, usage = await self._ask(served, request, on_text, thinks=True)
                return samples, reader.usage + usage
        return samples, reader.usage

    async def _body(
        self, served: Served, request: Request, stream: bool, thinks: bool
    ) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": served.name,
            **self._prompt_fields(request.prompt, self._mode == "chat"),
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "n": request.n,
            "seed": request.seed % 2**63,
            **wire.NEUTRAL_SAMPLING,
            **wire.constraint_fields(request.constraint, served.is_vllm),
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": asdict(t)} for t in request.tools]
        if request.beams > 1:
            if not served.is_vllm:
                raise LMError(f"Beam search needs vLLM, and {self._endpoint.url} is not one.")
            body |= {"use_beam_search": True, "n": request.beams}
        # The transcript applies every stop, including those that the server is not told.
        if thinks:
            body["max_tokens"] += await self._room_to_think(served, request)
        elif stops := [stop for stop in request.stop if stop.strip()]:
            body["stop"] = stops[:_MAX_STOPS]
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return {name: body[name] for name in body if name not in self._unknown_fields} | self._extra

    async def _room_to_think(self, served: Served, request: Request) -> int:
        """Some servers refuse a max_tokens that reaches past the context."""
        if served.context is None:
            return THINKING_ROOM
        spare = served.context - request.max_tokens
        if len(str(request.prompt)) * 4 + THINKING_ROOM > spare:
            spare -= await self._count(request.prompt)
        return max(0, min(THINKING_ROOM, spare))

    def _prompt_fields(self, prompt: Prompt, chat: bool) -> dict[str, Any]:
        if not chat:
            return {"prompt": wire.defuse(str(prompt))}
        fields = chat_arguments(prompt, wire.defuse, self._takes_system)
        return {**fields, "chat_template_kwargs": self._template} if self._template else fields

    def _fields_to_score(self, prompt: Prompt) -> dict[str, Any]:
        """A candidate follows the prompt at once, which leaves no place for a thought."""
        fields = self._prompt_fields(prompt, self._mode == "chat")
        if self._mode == "chat":
            fields["chat_template_kwargs"] = self._template | thinking_switch(False)
        return fields

    def _refuses_system(self, error: Rejected) -> bool:
        if refuses := bool(re.search(r"system role|roles must alternate", str(error), re.I)):
            self._takes_system = False
        return refuses
