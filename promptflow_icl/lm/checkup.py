"""What a model was found to do, each finding by a real request. `icl check` prints them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from promptflow_icl.errors import LMError, LMUnavailable
from promptflow_icl.lm.backend import Backend
from promptflow_icl.lm.server import ServerLM
from promptflow_icl.types import Constraint, Message, Prompt, Reply, Request, Tool

_SYSTEM = Message("system", "Be brief.")
_STYLES = {
    "native": "structured_outputs",
    "grammar": "a grammar and JSON Schema",
    "schema": "JSON Schema",
    "object": "JSON Schema",
}
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = Tool("get_weather", "Gives today's weather in a city.", _CITY)


@dataclass(frozen=True)
class Finding:
    topic: str
    works: bool
    detail: str


def check_up(lm: Backend) -> Iterator[Finding]:
    """A server that cannot be used at all raises. Any other error is a finding."""
    for topic, check in _CHECKS.items():
        try:
            yield Finding(topic, *check(lm))
        except LMUnavailable:
            raise
        except LMError as error:
            yield Finding(topic, False, str(error))


def _prompt(lm: Backend, text: str) -> Prompt:
    if lm.info.mode == "chat":
        return Prompt(messages=(_SYSTEM, Message("user", text)))
    return Prompt(f"Question: {text}\nAnswer:")


def _ask(lm: Backend, text: str = "What is the capital of France?", **settings: Any) -> Reply:
    request = replace(Request(prompt=_prompt(lm, text), max_tokens=16), **settings)
    return lm.submit(request).result()


def _context(lm: Backend) -> tuple[bool, str]:
    read = _ask(lm, max_tokens=1).usage.prompt_tokens
    exact = read == lm.count_tokens(_prompt(lm, "What is the capital of France?"))
    counted = "prompts are counted exactly" if exact else "prompts are estimated"
    context = lm.info.context
    return bool(context), f"{f'{context:,} tokens' if context else 'not stated'}; {counted}"


def _constraints(lm: Backend) -> tuple[bool, str]:
    """None of these is what the model would answer by itself."""

    def text(**shape: Any) -> str:
        return _ask(lm, constraint=Constraint(**shape), max_tokens=32).completions[0].text.strip()

    shape = {"type": "object", "properties": {"k": {"enum": [7]}}, "required": ["k"]}
    written = "".join(text(json={**shape, "additionalProperties": False}).split())
    held = {
        "choices": text(choice=("teal", "plum")) in ("teal", "plum"),
        "patterns": re.fullmatch("[0-9]{3}", text(regex="[0-9]{3}")),
        # A tiny model may spend the rest of its tokens on spaces.
        "JSON": written.startswith('{"k"') and '{"k":7}'.startswith(written),
    }
    style = _STYLES.get(lm.profile.constraints or "") if isinstance(lm, ServerLM) else "llguidance"
    kinds = ", ".join(kind for kind in held if held[kind])
    return all(held.values()), f"{kinds}, by {style}" if kinds else "replies are only parsed"


def _samples(lm: Backend) -> tuple[bool, str]:
    reply = _ask(lm, "Invent a name for a ship.", n=6, temperature=1.0, max_tokens=6)
    distinct, requests = len(set(reply.completions)), reply.usage.requests
    return distinct > 1, f"6 samples in {requests} request{'s' * (requests != 1)}"


def _streaming(lm: Backend) -> tuple[bool, str]:
    pieces: list[str] = []
    request = Request(prompt=_prompt(lm, "Count from one to ten."), max_tokens=8)
    lm.submit(request, pieces.append).result()
    return len(pieces) > 1, "text comes as it is written" if pieces[1:] else "text comes whole"


def _continuing(lm: Backend) -> tuple[bool, str]:
    if not lm.info.continues:
        return False, "a turn that has begun is never sent"
    turns, start = _prompt(lm, "Count from 1 to 9.").messages, "1, 2, 3, 4,"
    prompt = Prompt(messages=(*turns, Message("assistant", start))) if turns else Prompt(start)
    text = _ask(lm, prompt=prompt, max_tokens=3).completions[0].text
    return text.strip().startswith("5"), f"{start!r} went on with {text!r}"


def _thinking(lm: Backend) -> tuple[bool, str]:
    if _ask(lm, "What is 2 + 3?").completions[0].thought:
        return True, "it thinks first, and the thought is set apart"
    if isinstance(lm, ServerLM) and lm.profile.thinking_switch and not lm.info.thinks:
        return False, "off; --thinking turns it on"
    return False, "it wrote no thought"


def _scoring(lm: Backend) -> tuple[bool, str]:
    scored = _ask(lm, candidates=("Paris", "Lyon")).completions
    return True, ", ".join(f"{one.text} {sum(one.logprobs):.1f}" for one in scored)


def _tools(lm: Backend) -> tuple[bool, str]:
    if not lm.info.calls_tools:
        return False, "the chat template or the server has no tool calls of its own"
    reply = _ask(lm, "What is the weather in Oslo today?", tools=(_WEATHER,), max_tokens=64)
    for call in reply.completions[0].tool_calls:
        return True, f"it called {call.name} with {call.arguments}"
    return False, "tools are taken, but the model called none"


_CHECKS: dict[str, Callable[[Backend], tuple[bool, str]]] = {
    "context": _context,
    "constraints": _constraints,
    "samples": _samples,
    "streaming": _streaming,
    "continuing": _continuing,
    "thinking": _thinking,
    "scoring": _scoring,
    "tools": _tools,
}
