"""Tool calls for a chat model whose server has none: a plan in free text, then constrained JSON.

Without the plan, a 3B model calls the last tool that it needs first, and guesses its arguments.
"""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from promptflow_icl.core.scope import current
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.schemas import for_decoding, for_hint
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

_PLAN_TOKENS = 160
_PLAN = (
    "Plan the fewest tool calls that this needs, in order, one a line. "
    "Use names for results that you do not have yet."
)
_EXAMPLE_PLANS = (
    Message(
        "user",
        "With other tools, get_employee(name) and get_phone(name): "
        f"What is the phone number of Ana's manager?\n\n{_PLAN}",
    ),
    Message("assistant", '1. manager = get_employee("Ana").manager\n2. phone = get_phone(manager)'),
    Message("user", f"With those same tools: In which office does Raj work?\n\n{_PLAN}"),
    Message("assistant", '1. office = get_employee("Raj").office'),
)
_FIRST_STEP = 'Carry out step 1, as {"tool": NAME, "arguments": {...}}.'
# Told only to go on, a small model never stops. Told only to answer, it stops after one call.
_NEXT_STEP = "Carry out the next call of the plan."
_LAST_STEP = 'If a fact is still missing, call the tool that gives it. Else reply {"answer": ...}.'
# A request up to this many characters is put again before its answer.
_SHORT_REQUEST = 500


def with_tool_calls(lm: LM, *, answers_in_json: bool) -> LM:
    if lm.info.mode != "chat":
        raise DefinitionError(f"Tools need a chat model, and {lm.info.name} is not one.")
    return lm if lm.info.calls_tools else _JsonTools(lm, answers_in_json)


class _JsonTools:
    """The plan is the text of the first call's turn, so later prompts show it again."""

    def __init__(self, inner: LM, answers_in_json: bool) -> None:
        self._inner = inner
        # Where it may, a model answers with a copy of the last result.
        structures = ["array", "object"] if answers_in_json else []
        self._answer_types = ["string", "number", "boolean", "null", *structures]
        self._sent: list[Request] = []

    @property
    def info(self) -> ModelInfo:
        return replace(self._inner.info, calls_tools=True)

    def forget(self, _: Request) -> None:
        while self._sent and (forget := getattr(self._inner, "forget", None)):
            forget(self._sent.pop())

    def count_tokens(self, prompt: Prompt, /) -> int:
        return self._inner.count_tokens(replace(prompt, messages=_as_text(prompt.messages)))

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        turns = request.prompt.messages
        if not request.tools:
            return self._send(request, _as_text(turns, asks_next=False), on_text)
        wait = current().canceller.wait
        turns, plan, spent = _with_tools_listed(turns, request.tools), "", None
        if turns[-1].parts:
            written = _as_text(turns)
        else:
            room = min(request.max_tokens, _PLAN_TOKENS)
            planning = replace(request, max_tokens=room, stop=("\n\n",))
            written = (*_as_text(turns[:-1]), _asking_for_plan(turns[-1]))
            planned = wait(self._send(planning, written))
            plan, spent = planned.completions[0].text.strip(), planned.usage
            written += (Message("assistant", plan), Message("user", _FIRST_STEP))
        repeated = _repeated_tools(turns)
        offered = [tool for tool in request.tools if tool.name not in repeated]
        constraint = _one_call_or_answer(offered, self._answer_types)
        reply = wait(self._send(replace(request, constraint=constraint, stop=()), written))
        read = _read(reply.completions[0], f"call{len(turns):05}", plan)
        done: Future[Reply] = Future()
        usage = spent + reply.usage if spent else reply.usage
        done.set_result(replace(reply, completions=(read,), usage=usage))
        return done

    def _send(
        self,
        request: Request,
        turns: tuple[Message, ...],
        on_text: Callable[[str], None] | None = None,
    ) -> Future[Reply]:
        self._sent.append(
            replace(request, prompt=replace(request.prompt, messages=turns), tools=())
        )
        return self._inner.submit(self._sent[-1], on_text)


def _read(completion: Completion, id_: str, plan: str) -> Completion:
    """A server that cannot constrain may send plain text, which then stands as the answer."""
    text = completion.text
    try:
        found, end = json.JSONDecoder().raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        # A broken call is no answer. It names no tool, and the model is told so.
        found, end = {"tool": ""} if '"tool"' in text and not completion.cut else {}, 0
    if "tool" in found:
        call = ToolCall(id_, str(found["tool"]), _json(found.get("arguments", {})))
        return replace(completion, text=plan, tool_calls=(call,))
    if list(found) != ["answer"]:
        return completion
    answer = found["answer"]
    if not isinstance(answer, str):  # As it was written, so that a Decimal loses no digit.
        answer = re.split(r'"answer"\s*:', text[: end - 1], maxsplit=1)[1].strip()
    return replace(completion, text=answer)


def _repeated_tools(turns: Sequence[Message]) -> set[str]:
    """Those that gave the same result for the same arguments twice, since the user last spoke."""
    start = max(number for number, turn in enumerate(turns) if not turn.parts)
    parts = [part for turn in turns[start:] for part in turn.parts]
    results = {part.call_id: part.text for part in parts if isinstance(part, ToolResult)}
    made = [(p.name, p.arguments, results.get(p.id)) for p in parts if isinstance(p, ToolCall)]
    return {name for (name, _, _), times in Counter(made).items() if times > 1}


def _one_call_or_answer(tools: Sequence[Tool], answer_types: Sequence[str]) -> Constraint:
    def record(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties)}

    # A reference is to the root of the whole schema.
    shared = {name: s for tool in tools for name, s in tool.parameters.get("$defs", {}).items()}
    calls = [record(tool={"enum": [tool.name]}, arguments=dict(tool.parameters)) for tool in tools]
    answer = record(answer={"anyOf": [{"type": name} for name in answer_types]})
    replies = {"anyOf": [*calls, answer]}
    return Constraint(json=for_decoding(replies | ({"$defs": shared} if shared else {})))


def _with_tools_listed(turns: Sequence[Message], tools: Sequence[Tool]) -> tuple[Message, ...]:
    system, *rest = turns if turns[0].role == "system" else (Message("system", ""), *turns)
    listed = "\n".join(f"- {_signature(tool)}: {tool.description}" for tool in tools)
    opening = Message("system", f"{system.content}\n\nYou have these tools:\n{listed}".lstrip())
    return (opening, *_EXAMPLE_PLANS, *rest)


def _signature(tool: Tool) -> str:
    """As in Python, with a parameter's schema where that says more than its type."""
    schema = for_hint(dict(tool.parameters))
    parameters = (
        f"{name}: {own['type'] if list(own) == ['type'] else _json(own)}"
        for name, own in schema.get("properties", {}).items()
    )
    definitions = f", where $defs is {_json(schema['$defs'])}" if "$defs" in schema else ""
    return f"{tool.name}({', '.join(parameters)}){definitions}"


def _asking_for_plan(turn: Message) -> Message:
    return Message("user", f"{turn.content}\n\n{_PLAN}")


def _as_text(turns: Sequence[Message], *, asks_next: bool = True) -> tuple[Message, ...]:
    """Earlier turns read the same in every later prompt, so the prefix cache covers them."""
    written: list[Message] = []
    request, calls_left = "", 0
    for turn in turns:
        calls = [part for part in turn.parts if isinstance(part, ToolCall)]
        lines = [f'{{"tool": {_json(call.name)}, "arguments": {call.arguments}}}' for call in calls]
        lines += [f"Result: {_as_data(p.text)}" for p in turn.parts if isinstance(p, ToolResult)]
        if calls and turn.content:
            written[-1] = _asking_for_plan(written[-1])
            written += [Message("assistant", turn.content), Message("user", _FIRST_STEP)]
            calls_left = len(re.findall(r"\w\(", turn.content))
        elif turn.content:
            lines.append(turn.content)
            request, calls_left = turn.content if len(turn.content) <= _SHORT_REQUEST else "", 0
        elif not calls and asks_next:
            lines += [_NEXT_STEP] if calls_left > 0 else [_LAST_STEP, request]
        calls_left -= len(calls)
        written.append(Message(turn.role, "\n".join(lines).rstrip()))
    return tuple(written)


def _as_data(result: str) -> str:
    """JSON on one line, so that a tool's output cannot pass for the user's words."""
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(result)
        return " ".join(result.splitlines())
    return _json(result)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
