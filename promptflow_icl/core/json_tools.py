"""Tool calls for a chat model whose server has none, made of constrained JSON."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from promptflow_icl.core.scope import current
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import (
    LM,
    Completion,
    Constraint,
    Message,
    ModelInfo,
    Prompt,
    Reply,
    Request,
    Tool,
    ToolCall,
    ToolResult,
)

_FINISH = "finish"
_CHOOSE = (
    'Reply with one tool call as JSON: {"tool": NAME, "arguments": {...}}. '
    f'If you can answer now, reply {{"tool": "{_FINISH}"}}.'
)


def with_tool_calls(lm: LM) -> LM:
    if lm.info.mode != "chat":
        raise DefinitionError(f"Tools need a chat model, and {lm.info.name} is not one.")
    return lm if lm.info.calls_tools else _JsonTools(lm)


class _JsonTools:
    """Asks which tool to call. If the model picks none, a second request gets its answer."""

    def __init__(self, inner: LM) -> None:
        self._inner = inner
        self._sent: list[Request] = []

    @property
    def info(self) -> ModelInfo:
        return replace(self._inner.info, calls_tools=True)

    def forget(self, _: Request) -> None:
        while self._sent and (forget := getattr(self._inner, "forget", None)):
            forget(self._sent.pop())

    def count_tokens(self, prompt: Prompt, /) -> int:
        return self._inner.count_tokens(_as_text(prompt))

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        answering = replace(request, prompt=_as_text(request.prompt), tools=())
        self._sent.append(answering)
        if not request.tools:
            return self._inner.submit(answering, on_text)
        choosing = replace(
            answering,
            prompt=_offering(answering.prompt, request.tools),
            constraint=Constraint(json=_choice_schema(request.tools)),
            stop=(),
        )
        self._sent.append(choosing)
        reply = current().canceller.wait(self._inner.submit(choosing))
        [chosen], number = reply.completions, len(request.prompt.messages)
        if call := _read_call(chosen.text, f"call{number:05}"):
            reply = replace(reply, completions=(Completion("", tool_calls=(call,)),))
        elif not chosen.cut:
            answer = current().canceller.wait(self._inner.submit(answering, on_text))
            reply = replace(answer, usage=reply.usage + answer.usage)
        done: Future[Reply] = Future()
        done.set_result(reply)
        return done


def _read_call(text: str, id_: str) -> ToolCall | None:
    try:
        found, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        name = found["tool"]
    except (ValueError, KeyError, RecursionError):
        return None
    arguments = json.dumps(found.get("arguments", {}), ensure_ascii=False)
    return None if name == _FINISH else ToolCall(id_, str(name), arguments)


def _choice_schema(tools: Sequence[Tool]) -> dict[str, Any]:
    def choice(name: str, **arguments: Any) -> dict[str, Any]:
        properties = {"tool": {"enum": [name]}, **arguments}
        closed = {"required": list(properties), "additionalProperties": False}
        return {"type": "object", "properties": properties, **closed}

    # A reference is to the root of the whole schema.
    shared = {name: s for tool in tools for name, s in tool.parameters.get("$defs", {}).items()}
    calls = [choice(tool.name, arguments=dict(tool.parameters)) for tool in tools]
    return {"anyOf": [*calls, choice(_FINISH)], **({"$defs": shared} if shared else {})}


def _offering(prompt: Prompt, tools: Sequence[Tool]) -> Prompt:
    """The tools go first, for the prefix cache, and what to reply goes last."""
    listed = "\n".join(
        f"- {tool.name}: {tool.description} Arguments: {json.dumps(dict(tool.parameters))}"
        for tool in tools
    )
    *turns, last = prompt.messages
    system = turns.pop(0).content if turns and turns[0].role == "system" else ""
    first = Message("system", f"{system}\n\nYou can call these tools:\n{listed}".lstrip())
    return replace(
        prompt, messages=(first, *turns, Message("user", f"{last.content}\n\n{_CHOOSE}"))
    )


def _as_text(prompt: Prompt) -> Prompt:
    def written(message: Message) -> Message:
        lines = [message.content] if message.content else []
        for part in message.parts:
            if isinstance(part, ToolCall):
                lines.append(f'{{"tool": {json.dumps(part.name)}, "arguments": {part.arguments}}}')
            elif isinstance(part, ToolResult):
                # Quoted, so that a tool's output cannot pass for the user's words.
                lines.append(f"The tool returned: {json.dumps(part.text, ensure_ascii=False)}")
        return Message(message.role, "\n".join(lines))

    return replace(prompt, messages=tuple(map(written, prompt.messages)))
