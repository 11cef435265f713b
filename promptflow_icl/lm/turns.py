"""A prompt as the arguments of a chat template, for servers and the embedded engine alike."""

from collections.abc import Callable
from typing import Any

from promptflow_icl.types import Message, Prompt, ToolCall, ToolResult


def chat_arguments(prompt: Prompt, escape: Callable[[str], str], system: bool) -> dict[str, Any]:
    """With `system` false, for templates that refuse that role, it joins the first user turn."""
    turns = list(prompt.messages or [Message("user", prompt.text)])
    if not system and len(turns) > 1 and turns[0].role == "system":
        turns[:2] = [Message("user", f"{turns[0].content}\n\n{turns[1].content}")]
    messages = [message for turn in turns for message in _messages(turn, escape)]
    if turns[-1].role != "assistant":
        return {"messages": messages}
    goes_on = not prompt.closed
    return {"messages": messages, "continue_final_message": goes_on, "add_generation_prompt": False}


def _messages(turn: Message, escape: Callable[[str], str]) -> list[dict[str, Any]]:
    """A turn in the OpenAI format. Earlier thoughts are left out, as models are trained."""
    message: dict[str, Any] = {"role": turn.role, "content": escape(turn.content)}
    results = []
    for part in turn.parts:
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": escape(part.arguments)}
            call = {"id": part.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        elif isinstance(part, ToolResult):
            text = escape(part.text)
            results.append({"role": "tool", "tool_call_id": part.call_id, "content": text})
    return results if results and not turn.content else [*results, message]


def thinking_switch(thinking: bool | None) -> dict[str, bool]:
    """Template variables that turn thinking on or off. Model families differ on the name."""
    return {"enable_thinking": bool(thinking), "thinking": bool(thinking)}
