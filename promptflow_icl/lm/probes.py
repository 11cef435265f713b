"""Finds a model's profile. A server may ignore a field and answer 200, so effects are checked.

Reading the chat template costs the model nothing, and settles most of it. The rest takes a
greeting of a few tokens.
"""

import itertools
from dataclasses import replace
from typing import Any, Literal

from promptflow_icl.errors import LMError, LMUnavailable
from promptflow_icl.lm import wire
from promptflow_icl.lm.overflow import lengthened
from promptflow_icl.lm.profile import ConstraintStyle
from promptflow_icl.lm.providers import NotFound, ServedModel, Vllm
from promptflow_icl.lm.responses import Rejected
from promptflow_icl.lm.sender import UNCONSTRAINED, Generation, Sender
from promptflow_icl.lm.transcript import may_skip_thought, opens_thought
from promptflow_icl.types import Constraint, Message, Prompt, Request, Tool, ToolCall, ToolResult

# Without a system turn, some templates add a long one of their own.
_SYSTEM, _HELLO = Message("system", "Be brief."), Message("user", "Hello")
_GREETING = Request(prompt=Prompt(messages=(_SYSTEM, _HELLO)), max_tokens=16)
# No model says this unless it is made to, and no template holds it.
_ODD = "zqx"
_TOOL = Tool(
    "note", f"Notes {_ODD}.", {"type": "object", "properties": {"text": {"type": "string"}}}
)
_CALL = ToolCall("call00000", "note", f'{{"text": "{_ODD}{_ODD}"}}')
# Where the template is hidden, only the end of a thought shows that the template opens one.
_THOUGHT_TOKENS = 256


async def examine(
    model: ServedModel, settings: wire.Settings, mode: Literal["chat", "completion"] | None
) -> Sender:
    sender = Sender(model, settings, await model.stated_profile())
    if mode == "completion":
        sender.learn(mode=mode)
    elif not await _read_template(sender, may_be_base=mode is None):
        await _greet(sender, may_be_base=mode is None)

    profile = sender.profile
    if profile.mode == "completion":
        sender.learn(continues=True, calls_tools=False, thinks=False, opens_thought=False)
        return sender
    if profile.thinks and profile.thinking_switch is False:
        sender.learn(continues=False)  # The server would take the rest of the turn for a thought.
    # vLLM shows tools to the model even if it was started with no parser for the calls.
    unsure = isinstance(model, Vllm) and (profile.calls_tools or not profile.renders)
    if unsure or not model.is_known:
        sender.learn(calls_tools=await _takes_tools(sender))
    return sender


async def _read_template(sender: Sender, may_be_base: bool) -> bool:
    """Learn what the template's text shows. True if that leaves a greeting nothing to add."""
    stated, thinking = sender.profile, sender.settings.thinking

    async def render(*turns: Message, think: bool = False, tools: tuple[Tool, ...] = ()) -> str:
        request = Request(prompt=Prompt(messages=(_SYSTEM, _HELLO, *turns)), tools=tools)
        settings = replace(sender.settings, thinking=think)
        fields = wire.prompt_fields(sender.model, sender.profile, settings, request)
        try:
            return await sender.model.render(fields) or ""
        except LMUnavailable:
            raise
        except LMError:  # A template that refuses the turns can give a 500.
            return ""

    # Some templates refuse a system turn, and Mistral's tokenizer any variable.
    switches = dict.fromkeys([stated.thinking_switch, False])
    for switch, system in itertools.product(switches, [True, False]):
        sender.learn(thinking_switch=switch, takes_system=system)
        if plain := await render():
            break
    else:
        sender.profile = stated
        return False
    if may_be_base and not plain.replace(_SYSTEM.content, "").replace(_HELLO.content, "").strip():
        sender.learn(mode="completion")
        return True

    thoughtful = await render(think=True) or plain
    begun = await render(Message("assistant", _ODD))
    continues = begun.rstrip().endswith(_ODD)
    answered = Message("user", "", (ToolResult(_CALL.id, "Done."),))
    called = await render(Message("assistant", "", (_CALL,)), answered, tools=(_TOOL,))
    opened = opens_thought(thoughtful if thinking else plain)
    has_switch = thoughtful != plain or bool(stated.thinking_switch)
    may_skip = thinking and may_skip_thought(plain, thoughtful)
    sender.learn(
        renders=True,
        # Mistral's templates drop the system turn when the last turn is the assistant's.
        takes_system=system and all(_SYSTEM.content in text for text in (plain, begun or plain)),
        continues=continues,
        # A model that is not shown its earlier calls makes them again.
        calls_tools=stated.calls_tools or (_TOOL.description in called and _ODD * 2 in called),
        thinking_switch=has_switch,
        thinks=opened or (thinking and has_switch),
        opens_thought=opened,
        needs_thought_opened=may_skip and sender.model.takes_rendered,
    )
    return opened or thoughtful != plain


async def _greet(sender: Sender, may_be_base: bool) -> None:
    """Find a form of request that the server takes, and see whether the model thinks."""
    forms: list[dict[str, Any]] = [{}]
    if not sender.profile.renders:
        bare, no_system = {"refused": wire.NONSTANDARD}, {"takes_system": False}
        forms += [bare, no_system, bare | no_system]
        forms += [{"mode": "completion"}, bare | {"mode": "completion"}] * may_be_base
    refusals: list[Exception] = []
    for form in forms:
        try:
            reply, reader = await sender.send(Generation(_GREETING), **form)
            break
        except (Rejected, NotFound) as error:
            refusals.append(error)
    else:
        raise refusals[0]

    first, profile = reply.completions[0], sender.profile
    # Some hosts hide the thought, which leaves a reply that was cut before its first word.
    thinks = bool(first.thought) or (first.cut and not first.text)
    if first.cut and not (thinks or profile.renders) and profile.mode == "chat":
        reply, reader = await sender.send(
            Generation(replace(_GREETING, max_tokens=_THOUGHT_TOKENS))
        )
        thinks = bool(reply.completions[0].thought)
    sender.learn(
        thinks=thinks or (sender.settings.thinking and profile.thinking_switch is not False),
        opens_thought=reader.found_unopened,
        greeting_tokens=reply.usage.prompt_tokens,
    )


async def _takes_tools(sender: Sender) -> bool:
    async def tokens_read(request: Request) -> int:
        reply, _ = await sender.send(Generation(replace(request, max_tokens=1)))
        return reply.usage.prompt_tokens

    try:
        if await tokens_read(replace(_GREETING, tools=(_TOOL,))) > sender.profile.greeting_tokens:
            return True
        # It read no more with the tool than without: either it dropped it, or it does not count.
        longer = replace(_GREETING, prompt=lengthened(_GREETING.prompt))
        return await tokens_read(longer) == sender.profile.greeting_tokens
    except Rejected:
        return False


async def find_constraint_style(sender: Sender) -> None:
    """The first style that makes the model say an odd word, after its thought if it has one."""
    request = replace(_GREETING, constraint=Constraint(choice=(_ODD,)))
    accepted: list[ConstraintStyle] = []
    obeyed: list[ConstraintStyle] = []
    for style in sender.model.constraint_styles:
        # On a copy, since other calls are using the profile.
        trial = Sender(sender.model, sender.settings, replace(sender.profile, constraints=style))
        try:
            reply, _ = await trial.send(Generation(request))
        except Rejected:
            continue
        if UNCONSTRAINED in reply.notes:
            continue
        first = reply.completions[0]
        waited = first.thought or (first.cut and not first.text)
        if waited if sender.profile.thinks else first.text.strip() == _ODD:
            return sender.learn(constraints=style)
        (obeyed if first.text.strip() == _ODD else accepted).append(style)
    # A style that showed no effect does no harm.
    in_two_parts = bool(obeyed) and sender.profile.renders and sender.model.takes_rendered
    return sender.learn(
        constraints=[*obeyed, *accepted, "none"][0], constrains_thought=in_two_parts
    )
