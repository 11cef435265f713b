"""Prompts and the context, on servers that count no tokens or cut a prompt in silence."""

import math
import re
from dataclasses import replace

from promptflow_icl.lm.profile import Profile
from promptflow_icl.lm.responses import Rejected
from promptflow_icl.types import Message, Prompt, Request, ToolCall, ToolResult

# About a token each: a short word, two letters of another alphabet, or any other character.
_TOKEN = re.compile(r"[A-Za-z]{1,6}|[\u0080-\u07ff]{1,2}|\S|\s{2,8}|\n")
_TURN_TOKENS = 6
# No text has more real tokens than this for each estimated one.
_MAX_SCALE = 8.0
# The protocol has no code for this refusal that servers share.
_TOO_LONG = re.compile(
    r"(context|model)[ _](length|size|window)|max_model_len|max_tokens must be at least 1"
    r"|(prompt|input) is too (long|large)",
    re.IGNORECASE,
)
_STATED = re.compile(r"(?:context|model) (?:length|size|window)\D{0,12}(\d[\d,]{2,})")
# No server cuts a prompt to less than the first, and few have a context under the second.
_SMALLEST_CONTEXT, _SMALL_CONTEXT = 256, 2048


def estimate_text(text: str) -> int:
    """A little above what the usual tokenizers make of English prose."""
    return _TOKEN.subn("", text)[1]


def estimate(request: Request) -> int:
    texts = [str(request.prompt), *(f"{t.description}{t.parameters}" for t in request.tools)]
    for part in (part for turn in request.prompt.messages for part in turn.parts):
        texts += [part.arguments] if isinstance(part, ToolCall) else []
        texts += [part.text] if isinstance(part, ToolResult) else []
    return sum(map(estimate_text, texts)) + _TURN_TOKENS * len(request.prompt.messages) + 1


def says_too_long(error: Rejected) -> bool:
    return error.status == 413 or bool(_TOO_LONG.search(error.reason))


def stated_context(error: Rejected) -> int | None:
    found = _STATED.search(error.reason)
    return int(found[1].replace(",", "")) if found else None


def after_overflow(profile: Profile, request: Request, read: int = 0) -> Profile:
    """A profile by which this prompt does not fit. `read` tokens of it were seen to."""
    estimated = estimate(request)
    if not profile.context and estimated < _SMALLEST_CONTEXT:
        return profile
    # Where it dropped one long turn, what it read is far less than its context.
    context = profile.context or max(read, min(_SMALL_CONTEXT, estimated * 3 // 4))
    if math.ceil(estimated * profile.token_scale) > context:
        return replace(profile, context=context)
    return replace(
        profile, context=context, token_scale=min(1.25 * context / estimated, _MAX_SCALE)
    )


def looks_cut(profile: Profile, request: Request, read: int) -> bool:
    """Whether the tokens that a server says it read are few enough, or round enough, to ask."""
    if read in (0, profile.greeting_tokens):
        return False
    estimated = estimate(request)
    if estimated <= max(profile.reads_whole, _SMALLEST_CONTEXT):
        return False
    return read < 0.9 * estimated or read % _SMALLEST_CONTEXT in (0, _SMALLEST_CONTEXT - 1)


def lengthened(prompt: Prompt) -> Prompt:
    """With words added to what a server drops first. If it reads no more, it has cut the prompt."""
    padding = "and so on, " * 4
    turns = list(prompt.messages)
    for place, turn in enumerate(turns):
        if turn.role != "system":
            turns[place] = Message(turn.role, padding + turn.content, turn.parts)
            return replace(prompt, messages=tuple(turns))
    return Prompt(padding + str(prompt))
