"""A prompt as the arguments of a chat template, for servers and the embedded engine alike."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from promptflow_icl.types import Message, Prompt, Request, ToolCall, ToolResult


def chat_arguments(prompt: Prompt, escape: Callable[[str], str], system: bool) -> dict[str, Any]:
    """With `system` false, for templates that refuse that role, it joins the first user turn."""
    turns = list(prompt.messages or [Message("user", prompt.text)])
    if not system and turns[0].role == "system":
        joined = turns[: 2 if turns[1:] and turns[1].role == "user" else 1]
        turns[: len(joined)] = [Message("user", "\n\n".join(turn.content for turn in joined))]
    messages: list[dict[str, Any]] = []
    for turn in turns:
        if turn.parts:
            messages += _messages(turn, escape)
        else:
            messages.append({"role": turn.role, "content": escape(turn.content)})
    if not is_continued(prompt):
        return {"messages": messages}
    goes_on = not prompt.closed
    return {"messages": messages, "continue_final_message": goes_on, "add_generation_prompt": False}


def _messages(turn: Message, escape: Callable[[str], str]) -> list[dict[str, Any]]:
    """In the OpenAI format. Earlier thoughts are left out, as models are trained."""
    message: dict[str, Any] = {"role": turn.role, "content": escape(turn.content)}
    results = []
    for part in turn.parts:
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": _as_object(escape(part.arguments))}
            call = {"id": part.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        elif isinstance(part, ToolResult):
            text = escape(part.text)
            results.append({"role": "tool", "tool_call_id": part.call_id, "content": text})
    return results if results and not turn.content else [*results, message]


def _as_object(arguments: str) -> str:
    """Servers parse the arguments of earlier calls, and refuse the chat if they are no object."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(json.loads(arguments), dict):
            return arguments
    return "{}"


def is_continued(prompt: Prompt) -> bool:
    """Whether the last turn is the assistant's own."""
    return bool(prompt.messages) and prompt.messages[-1].role == "assistant"


def can_open_thought(request: Request) -> bool:
    """Beams have no room for a thought, and only a server's chat route reads tool calls."""
    return request.beams == 1 and not request.tools


def thinking_switch(thinking: bool) -> dict[str, bool]:
    """Template variables that turn thinking on or off. Model families differ on the name."""
    return {"enable_thinking": thinking, "thinking": thinking}
