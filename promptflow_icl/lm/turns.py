"""A prompt as the arguments of a chat template, for servers and the embedded engine alike."""

from collections.abc import Callable
from typing import Any

from promptflow_icl.types import Message, Prompt


def chat_arguments(prompt: Prompt, escape: Callable[[str], str], system: bool) -> dict[str, Any]:
    """With `system` false, for templates that refuse that role, it joins the first user turn."""
    turns = list(prompt.messages or [Message("user", prompt.text)])
    if not system and len(turns) > 1 and turns[0].role == "system":
        turns[:2] = [Message("user", f"{turns[0].content}\n\n{turns[1].content}")]
    messages = [{"role": turn.role, "content": escape(turn.content)} for turn in turns]
    if turns[-1].role != "assistant":
        return {"messages": messages}
    goes_on = not prompt.closed
    return {"messages": messages, "continue_final_message": goes_on, "add_generation_prompt": False}


def thinking_switch(thinking: bool | None) -> dict[str, bool]:
    """Template variables that turn thinking on or off. Model families differ on the name."""
    return {} if thinking is None else {"enable_thinking": thinking, "thinking": thinking}
