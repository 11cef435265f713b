"""One generation that the server accepts: the request is adapted to what a refusal shows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from promptflow_icl.errors import ContextOverflow, LMError
from promptflow_icl.lm import constraints, overflow, wire
from promptflow_icl.lm.profile import Profile
from promptflow_icl.lm.providers import Json, ServedModel
from promptflow_icl.lm.reader import Reader
from promptflow_icl.lm.responses import Rejected
from promptflow_icl.lm.transcript import Decoder, Transcript
from promptflow_icl.lm.turns import is_continued
from promptflow_icl.types import Reply, Request

OnText = Callable[[str], None] | None

UNCONSTRAINED = "the server refused the constraint, so the reply was not held to it"


@dataclass(frozen=True)
class Generation:
    """A request, and how it is to be sent."""

    request: Request
    on_text: OnText = None
    # Whether to leave room for a thought.
    thinks: bool = False
    # The chat template's text, to be continued in place of the request's prompt.
    rendered: str | None = None
    fields: Json = field(default_factory=dict)
    # Whether `rendered` ends with a thought's opening tag of our own.
    prefilled: bool = False


class Sender:
    """Holds the profile of a model, sends by it, and corrects it."""

    def __init__(self, model: ServedModel, settings: wire.Settings, profile: Profile) -> None:
        self.model, self.settings, self.profile = model, settings, profile
        self._replacements = wire.REJOINED | dict.fromkeys(model.endpoint.address.keys, "***")

    def learn(self, **facts: Any) -> None:
        self.profile = replace(self.profile, **facts)

    def prompt_fields(self, request: Request) -> Json:
        return wire.prompt_fields(self.model, self.profile, self.settings, request)

    async def count(self, request: Request) -> int:
        return await self.model.count(self.prompt_fields(request)) or self._estimate(request)

    async def send(self, generation: Generation, **guesses: Any) -> tuple[Reply, Reader]:
        """`guesses` are changes to the profile, which are kept if the server then accepts."""
        request, model = generation.request, self.model
        profile = replace(self.profile, **guesses) if guesses else self.profile
        body, decoder = await self._body(generation, profile)
        new_turn = "messages" in body and not is_continued(request.prompt)

        def start(index: int) -> Transcript:
            on_text = None if index else generation.on_text
            opened = new_turn and profile.opens_thought
            return Transcript(
                request.stop,
                on_text,
                opened,
                new_turn,
                decoder,
                self._replacements,
                generation.prefilled,
            )

        reader = Reader(model, start, request.n, request.max_tokens)
        try:
            samples = await model.endpoint.request(*model.route(body), reader.read, queue=True)
        except Rejected as error:
            return await self._send_otherwise(generation, profile, guesses, body, error)
        if guesses:
            self.learn(**guesses)

        usage = reader.usage
        if reader.closed_early and not usage.prompt_tokens:
            usage = replace(usage, prompt_tokens=await self.count(request))
        dropped = request.temperature and "temperature" not in body
        notes = ("the server refused the temperature, and used its own",) if dropped else ()
        return Reply(tuple(samples), usage, notes=notes), reader

    async def _body(self, generation: Generation, profile: Profile) -> tuple[Json, Decoder | None]:
        request, model = generation.request, self.model
        if generation.rendered is None:
            prompt = wire.prompt_fields(model, profile, self.settings, request)
        else:
            prompt = model.rendered_fields(generation.rendered)
        streamed = generation.on_text is not None
        sampling = wire.sampling_fields(model, profile, request, generation.thinks, streamed)
        if profile.context and not profile.clamps_max_tokens:
            counted = await model.count(prompt)
            # An estimate may be too low, so it leaves half of the room unused.
            left = profile.context - (counted or self._estimate(request))
            sampling["max_tokens"] = max(
                1, min(sampling["max_tokens"], left // (2 - bool(counted)))
            )
        shape, decoder = constraints.encode(
            request.constraint, profile.constraints, after_thought=generation.thinks
        )
        sampling = wire.without_refused(sampling, profile)
        return {
            "model": model.name,
            **prompt,
            **sampling,
            **shape,
            **self.settings.extra_body,
            **generation.fields,
        }, decoder

    async def _send_otherwise(
        self,
        generation: Generation,
        profile: Profile,
        guesses: Json,
        body: Json,
        error: Rejected,
    ) -> tuple[Reply, Reader]:
        request = generation.request
        if overflow.says_too_long(error):
            self.learn(context=overflow.stated_context(error) or profile.context)
            if profile.clamps_max_tokens and await self._only_room_is_short(request, body):
                return await self.send(generation, **guesses, clamps_max_tokens=False)
            self.profile = overflow.after_overflow(self.profile, request)
            raise ContextOverflow(str(error)) from None
        if unknown := self.model.unknown_name(error):
            raise unknown from None
        if self.model.is_known:
            raise error

        ours = {name: body[name] for name in body if name not in self.settings.extra_body}
        if blamed := wire.blamed_fields(error.reason, ours, request) - profile.refused:
            return await self.send(generation, **guesses | {"refused": profile.refused | blamed})
        # Hosts take some schemas and not others, so this says nothing of the next one.
        if any(name in error.reason for name in ours.keys() & constraints.FIELDS):
            free = replace(generation, request=replace(request, constraint=None))
            reply, reader = await self.send(free, **guesses)
            return replace(reply, notes=(*reply.notes, UNCONSTRAINED)), reader
        raise error

    async def _only_room_is_short(self, request: Request, body: Json) -> bool:
        """Whether the prompt fits the context, but not together with max_tokens."""
        room = body.get("max_tokens") or body.get("max_completion_tokens", 0)
        context = self.profile.context
        return context is not None and 0 < context - await self.count(request) < room

    async def check_read_whole(self, request: Request, reader: Reader) -> None:
        """Raise if the server cut the prompt in silence, as only its count of tokens shows."""
        read = reader.usage.prompt_tokens
        if not overflow.looks_cut(self.profile, request, read):
            return
        longer = Request(
            prompt=overflow.lengthened(request.prompt), tools=request.tools, max_tokens=1
        )
        try:
            was_cut = (await self.send(Generation(longer)))[1].usage.prompt_tokens == read
        except (Rejected, ContextOverflow):
            was_cut = False
        if not was_cut:
            self.learn(reads_whole=max(self.profile.reads_whole, overflow.estimate(request)))
            return
        self.profile = overflow.after_overflow(self.profile, request, read)
        problem = f"{self.model.endpoint.url} read only {read:,} tokens of the prompt."
        # The caller sends a shorter prompt after an overflow, which a stream cannot follow.
        kind = LMError if reader.streamed else ContextOverflow
        raise kind(f"{problem} Shorten it, or serve the model with a longer context.")

    def _estimate(self, request: Request) -> int:
        return math.ceil(overflow.estimate(request) * self.profile.token_scale)
