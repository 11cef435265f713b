"""From a request to its samples, in as many generations as the server's profile calls for."""

from dataclasses import replace
from functools import partial

from promptflow_icl.errors import LMError
from promptflow_icl.lm import loop, wire
from promptflow_icl.lm.providers import LlamaCpp, Vllm
from promptflow_icl.lm.responses import Rejected
from promptflow_icl.lm.sender import Generation, OnText, Sender
from promptflow_icl.lm.transcript import END_THINK, THINK, closes_thought, opens_thought
from promptflow_icl.lm.turns import can_open_thought, is_continued
from promptflow_icl.types import Reply, Request, Usage


async def sample(sender: Sender, request: Request, on_text: OnText = None) -> Reply:
    """Exactly `request.n` samples."""
    profile, n = sender.profile, request.n
    if n > 1 and not request.temperature:  # All are alike, and vLLM refuses to make them.
        reply = await sample(sender, replace(request, n=1), on_text)
        return replace(reply, completions=reply.completions * n)

    thinks = profile.thinks and not is_continued(request.prompt)
    prefills = thinks and profile.needs_thought_opened and can_open_thought(request)
    # Outside its chat route, llama.cpp holds a reply to any constraint from the first token.
    leaves_chat_route = prefills and isinstance(sender.model, LlamaCpp)
    constrains_thought = profile.constrains_thought or leaves_chat_route
    thinks_first = thinks and request.constraint and constrains_thought
    size = 1 if thinks_first else profile.max_samples or n
    if n > size:
        starts = range(0, n, size)
        parts = [replace(request, n=min(size, n - i), seed=request.seed + i) for i in starts]
        readers = [on_text, *[None] * (len(parts) - 1)]
        return _joined(await loop.gather(map(partial(sample, sender), parts, readers)))
    if thinks_first:
        return await _think_then_answer(sender, request, on_text)

    opening = await _up_to_thought(sender, request) if prefills else None
    generation = Generation(request, on_text, thinks, opening, prefilled=opening is not None)
    try:
        reply = await _generate(sender, generation)
    except Rejected:
        if n == 1 or profile.max_samples or isinstance(sender.model, Vllm):
            raise
        # If it gives one sample, then their number was what it refused.
        reply = await _generate(sender, replace(generation, request=replace(request, n=1)))
    if (got := len(reply.completions)) >= n:
        return reply if got == n else replace(reply, completions=reply.completions[:n])
    if got == 1:
        sender.learn(max_samples=1)
    rest = replace(request, n=n - got, seed=request.seed + got)
    return _joined([reply, await sample(sender, rest)])


async def _generate(sender: Sender, generation: Generation) -> Reply:
    """Once more, with room, if a thought that nothing foretold has used up the first."""
    request, model, chat = generation.request, sender.model, sender.profile.mode == "chat"
    if chat and is_continued(request.prompt):
        if not sender.profile.continues:
            raise LMError(f"{model.name} at {model.endpoint.url} cannot continue its own turn.")
        # llama.cpp's chat route repeats the turn in its reply, and fails on a schema after it.
        if isinstance(model, LlamaCpp):
            rendered = await model.render(sender.prompt_fields(request))
            generation = replace(generation, rendered=rendered)

    reply, reader = await sender.send(generation)
    if chat and reader.found_unopened and not sender.profile.renders:
        sender.learn(opens_thought=True)
    if not generation.thinks and any(one.thought for one in reply.completions):
        # A base model has no end but its stops, so other requests keep them.
        sender.learn(thinks=chat)
        starved = any(one.cut or not (one.text or one.tool_calls) for one in reply.completions)
        if starved and not reader.streamed:
            spent = reply.usage
            reply, reader = await sender.send(replace(generation, thinks=True))
            reply = replace(reply, usage=spent + reply.usage)
    if not model.is_known:
        await sender.check_read_whole(request, reader)
    return reply


async def _think_then_answer(sender: Sender, request: Request, on_text: OnText) -> Reply:
    """The thought is written freely, and the answer goes on from it under the constraint."""
    if (text := await _up_to_thought(sender, request)) is None:
        return await _generate(sender, Generation(request, on_text, thinks=True))
    free = replace(request, constraint=None, stop=())
    first, _ = await sender.send(Generation(free, None, True, text, {"stop": [END_THINK]}))
    [thought] = first.completions
    if thought.cut:
        return replace(first, completions=(replace(thought, text="", thought=thought.text),))
    text += f"{wire.escape(thought.text).rstrip()}\n{END_THINK}\n\n"
    second, _ = await sender.send(Generation(request, on_text, rendered=text))
    answer = replace(second.completions[0], thought=thought.text.strip())
    return Reply((answer,), first.usage + second.usage, notes=second.notes)


async def _up_to_thought(sender: Sender, request: Request) -> str | None:
    """The chat template's text, ending inside a thought. None leaves the prompt to the chat route.

    That route says what is wrong with a prompt, and obeys one that turns thinking off.
    """
    text = await sender.model.render(sender.prompt_fields(request))
    if text is None or closes_thought(text):
        return None
    return text if opens_thought(text) else f"{text}{THINK}\n"


def _joined(replies: list[Reply]) -> Reply:
    return Reply(
        tuple(one for reply in replies for one in reply.completions),
        sum((reply.usage for reply in replies), Usage()),
        notes=tuple(dict.fromkeys(note for reply in replies for note in reply.notes)),
    )
