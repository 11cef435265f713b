"""Lets a program that ends in `return step(...)` stream that step.

Which call gives a program's result must be known before the call ends, so this looks at the
program's source. It decides only when text arrives: without source, the result comes whole.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType

from promptflow_icl.core.scope import Listener, current


def inherited_listener() -> Listener | None:
    """The running program's listener, if it returns what the calling method is about to give."""
    if (listener := current().listener) is None or listener.program is None:
        return None
    caller, function = sys._getframe(2), inspect.unwrap(listener.program)
    if caller.f_code is not getattr(function, "__code__", None):
        return None
    at = inspect.getframeinfo(caller, context=0).positions
    is_returned = at and (at.end_lineno, at.end_col_offset) in _returned_calls(caller.f_code)
    return listener if is_returned else None


@functools.lru_cache(256)
def _returned_calls(code: CodeType) -> set[tuple[int, int | None]]:
    """Where each call ends whose value the function returns unchanged."""
    try:
        lines, first = inspect.getsourcelines(code)
        # Under an `if`, a method keeps its indent, and so its columns.
        tree = ast.parse(
            "if True:\n" + "".join(lines) if lines[0][0].isspace() else "\n" + "".join(lines)
        )
    except (OSError, SyntaxError):
        return set()
    function = next(
        n
        for n in ast.walk(tree)
        if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    )
    values = [function.body] if isinstance(function, ast.Lambda) else _returned(function.body)
    calls = (call for value in values for call in _calls(value))
    return {((call.end_lineno or 0) + first - 2, call.end_col_offset) for call in calls}


def _returned(block: list[ast.stmt]) -> Iterator[ast.expr]:
    """Not from within a `try`, where another value may yet take the call's place."""
    for before, statement in zip([None, *block], block, strict=False):
        match before, statement:
            case (
                ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value),
                ast.Return(ast.Name(name)),
            ) if name == target and value:
                yield value
            case _, ast.Return(value) if value:
                yield value
            case _, ast.If() | ast.For() | ast.While() | ast.With() | ast.AsyncWith():
                yield from _returned(getattr(statement, "body", []))
                yield from _returned(getattr(statement, "orelse", []))
            case _, ast.Match(cases=cases):
                yield from (value for case in cases for value in _returned(case.body))


def _calls(value: ast.expr) -> Iterator[ast.expr]:
    if isinstance(value, ast.IfExp):
        yield from (*_calls(value.body), *_calls(value.orelse))
    elif isinstance(value, ast.Await):
        yield from _calls(value.value)
    elif isinstance(value, ast.Call):
        # In `max(map(step, texts))`, the step seems to be called where `max` is.
        called = (
            getattr(node.func, "id", "") for node in ast.walk(value) if isinstance(node, ast.Call)
        )
        if "map" not in called:
            yield value
