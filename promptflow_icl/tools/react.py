"""The model calls functions until it can answer (ReAct, Yao et al. 2022)."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from promptflow_icl.checks import check_count, explain
from promptflow_icl.core.awaiting import resolved
from promptflow_icl.core.call import Call
from promptflow_icl.core.scope import tracing
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import FATAL, DefinitionError, ParseError
from promptflow_icl.template.render import show
from promptflow_icl.tools.functions import Function, as_function
from promptflow_icl.types import Message, ToolCall, ToolResult

MAX_TURNS = 100
MAX_CALLS_A_TURN = 16


@dataclass(frozen=True)
class react(BaseStrategy):
    """Let the model call `tools`, for up to `max_turns` turns, before it gives the step's value.

    A tool is a typed function, plain or async, or a step. Its docstring tells the model what it
    does. The model reads at most `max_output` characters of each result.
    """

    tools: Sequence[Callable[..., Any] | Function]
    max_turns: int = 8
    _: KW_ONLY
    max_output: int = 4000

    innermost: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("max_turns", self.max_turns, most=MAX_TURNS)
        check_count("max_output", self.max_output)
        if not isinstance(self.tools, Iterable) or not (tools := tuple(self.tools)):
            raise DefinitionError("react takes a list of one or more functions.")
        object.__setattr__(self, "tools", tools)
        [(name, count)] = Counter(each.tool.name for each in self._functions).most_common(1)
        if count > 1:
            raise DefinitionError(f"Two tools are called '{name}'. Rename one.")

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        return [tool for tool in self.tools if isinstance(tool, Step)]

    def around(self, call: Call) -> Any:
        draft = replace(call.draft, tools=tuple(each.tool for each in self._functions))
        for turn in range(self.max_turns + 1):
            reply = call.ask(draft)
            if not (asked := reply.tool_calls[:MAX_CALLS_A_TURN]):
                return reply.value
            if turn < self.max_turns:
                # In order, since one call may depend on what another has changed.
                results = tuple(ToolResult(one.id, self._result(call, one)) for one in asked)
                said = reply.rationale or ""
                new = Message("assistant", said, asked), Message("user", "", results)
                draft = replace(draft, turns=(*draft.turns, *new))
        raise ParseError(
            f"Step '{call.step.name}' still asked for tools after {self.max_turns} turns. "
            "Raise max_turns=, or see in `error.trace` where it went round."
        )

    def _result(self, call: Call, asked: ToolCall) -> str:
        """What the model reads next: the tool's output, or what went wrong."""
        function = next((f for f in self._functions if f.tool.name == asked.name), None)
        if function is None:
            return f"Error: the tools are {', '.join(f.tool.name for f in self._functions)}."
        trace = Trace(f"{call.trace.name}/{asked.name}", "tool", {"arguments": asked.arguments})
        try:
            with tracing(trace, path=call.trace.name):
                arguments = _arguments(function, asked)
                trace.set_inputs(arguments)
                text = show(trace.finish(resolved(function.run(**arguments))))
        except FATAL:
            raise
        except Exception:
            text = f"Error: {trace.error}"
        if (excess := len(text) - self.max_output) > 0:
            return f"{text[: self.max_output]}\n[{excess:,} more characters were cut]"
        return text

    @cached_property
    def _functions(self) -> list[Function]:
        return list(map(as_function, self.tools))


def _arguments(function: Function, asked: ToolCall) -> dict[str, Any]:
    try:
        return function.parse(asked.arguments.strip() or "{}")
    except ValueError as error:
        raise ValueError(f"invalid arguments: {explain(error)}") from None
