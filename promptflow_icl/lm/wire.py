"""A request in the OpenAI format, as a server's profile allows it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from promptflow_icl.errors import LMError
from promptflow_icl.lm.profile import Profile
from promptflow_icl.lm.providers import Json, ServedModel, Vllm
from promptflow_icl.lm.repetition import LEAST_TOKENS
from promptflow_icl.lm.transcript import THINKING_ROOM
from promptflow_icl.lm.turns import chat_arguments, is_continued
from promptflow_icl.plain import encodable
from promptflow_icl.types import Request, Tool

# A server turns these into control tokens wherever they stand, so a passage could end a turn.
_SPECIAL = re.compile(
    r"<[|｜][^\s<>]{1,40}>|<[^\s<>]{1,40}[|｜]>|<</?SYS>>"
    r"|</?(s|bos|eos|pad|unk|sep|cls|mask|sop|eop|think|tool_call|tool_response|seed:\w+)>"
    r"|<(start_of|end_of|extra_id|SPECIAL)_\w{1,20}>"
    r"|\[/?(INST|SYSTEM_PROMPT|THINK|AVAILABLE_TOOLS|TOOL_[A-Z]+|gMASK)\]|\[\|\w{1,20}\|\]"
)
_JOINER = "\u2060"
REJOINED = {f"<{_JOINER}": "<", f"[{_JOINER}": "["}

# A model's own defaults fill in whatever is left out.
_NEUTRAL_SAMPLING = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
# Fields that strict hosts lack, and those that only some of their models refuse.
NONSTANDARD = frozenset(
    {"top_k", "min_p", "repetition_penalty", "chat_template_kwargs", "reasoning_effort", "seed"}
)
_OPTIONAL = NONSTANDARD | {*_NEUTRAL_SAMPLING, "stop", "stream", "stream_options"}
_MAX_STOPS = 4
# Tokens in each event of a stream that is only watched for loops. It saves CPU at both ends.
_WATCH_INTERVAL = 32


@dataclass(frozen=True)
class Settings:
    """The caller's options that go into every request."""

    thinking: bool = False
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    template_variables: Mapping[str, Any] = field(default_factory=dict)


def escape(text: str) -> str:
    """Break each special token with an invisible character, which REJOINED takes out again."""
    if "<" in text or "[" in text:  # Far quicker than the pattern.
        text = _SPECIAL.sub(lambda found: found[0][0] + _JOINER + found[0][1:], text)
    return text if text.isascii() else encodable(text)


def prompt_fields(
    model: ServedModel,
    profile: Profile,
    settings: Settings,
    request: Request,
) -> Json:
    """What the model reads. The routes that count and render take the same fields."""
    prompt, tools = request.prompt, request.tools
    if profile.mode == "completion":
        return {"prompt": escape(str(prompt))}
    fields = chat_arguments(prompt, escape, profile.takes_system)
    if profile.thinking_switch is not False:
        # A turn that has begun leaves no place for a thought.
        switch = model.thinking_fields(settings.thinking and not is_continued(prompt))
        fields |= {name: switch[name] for name in switch if name not in profile.refused}
    if variables := settings.template_variables:
        fields["chat_template_kwargs"] = {**variables, **fields.get("chat_template_kwargs", {})}
    if tools:
        fields["tools"] = [{"type": "function", "function": _described(tool)} for tool in tools]
    return fields


def sampling_fields(
    model: ServedModel, profile: Profile, request: Request, thinks: bool, streamed: bool
) -> Json:
    """How the model writes. `streamed` is whether the caller reads along."""
    room = request.max_tokens + THINKING_ROOM * thinks
    fields: Json = {
        "max_tokens": min(room, profile.context or room),
        "n": request.n,
        "seed": request.seed % 2**63,
    }
    # Greedy thinking loops, so a model that thinks is sampled as its makers advise.
    if (request.temperature or not thinks) and _refusal_key(request) not in profile.refused:
        fields["temperature"] = request.temperature
    if not thinks:
        fields |= _NEUTRAL_SAMPLING

    # The transcript applies every stop. The server is not told those that it would find too
    # early: in a thought, or in the line break that opens a reply.
    stops = [stop for stop in request.stop if stop]
    told = [] if thinks else [stop for stop in stops if stop.strip()][:_MAX_STOPS]
    if told:
        fields["stop"] = told
    each_token = streamed or len(told) < len(stops)
    if request.beams > 1:
        if not isinstance(model, Vllm):
            raise LMError(f"Beam search needs vLLM, and {model.endpoint.url} is not one.")
        fields |= {"use_beam_search": True, "n": request.beams}
    elif (each_token or room > LEAST_TOKENS) and "stream" not in profile.refused:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
        if isinstance(model, Vllm):
            fields["stream_options"]["continuous_usage_stats"] = True
            fields["stream_interval"] = 1 if each_token else _WATCH_INTERVAL
    return fields


def without_refused(fields: Json, profile: Profile) -> Json:
    if not profile.refused:
        return fields
    kept = {name: value for name, value in fields.items() if name not in profile.refused}
    if "max_tokens" in profile.refused:
        kept["max_completion_tokens"] = fields["max_tokens"]
    return kept


def blamed_fields(reason: str, body: Json, request: Request) -> set[str]:
    """Those of the body's fields that a refusal names, and that the request can do without."""
    words = set(re.findall(r"\w+", reason))
    blamed = words & _OPTIONAL & body.keys()
    if "max_completion_tokens" in words and "max_tokens" in body:
        blamed.add("max_tokens")
    if "temperature" in words and "temperature" in body:
        blamed.add(_refusal_key(request))
    return blamed


def _refusal_key(request: Request) -> str:
    """A host that refuses one temperature may take another."""
    return f"temperature={request.temperature:g}"


def _described(tool: Tool) -> Json:
    description = escape(tool.description)
    return {"name": tool.name, "description": description, "parameters": dict(tool.parameters)}
