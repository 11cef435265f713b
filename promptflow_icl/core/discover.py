"""Finds the objects of one type that a function's code refers to, without running it."""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_DEPTH = 6
# A longer list holds data, not steps.
_MOST_ITEMS = 100
_LIBRARIES = frozenset({*sys.stdlib_module_names, "promptflow_icl"} - {"__main__"})


def referenced(function: Callable[..., Any], kind: type[T]) -> Iterator[tuple[T, object]]:
    """Each `kind` that is reached by names, with the object whose attribute it is, if any."""
    seen: dict[tuple[int, frozenset[str]], object] = {}
    # A program of this package's own, such as the assistant, is read like a user's.
    home = getattr(function, "__module__", "")

    def visit(
        value: Any, owner: object, names: frozenset[str], depth: int
    ) -> Iterator[tuple[T, object]]:
        if depth > _DEPTH or (id(value), names) in seen or _is_skipped(value, home):
            return
        seen[id(value), names] = value
        if isinstance(value, kind):
            yield value, owner
            return
        if isinstance(value, types.MethodType):
            value, owner = value.__func__, value.__self__
        reached: list[tuple[Any, object]]
        if isinstance(value, types.FunctionType):
            names = frozenset(_names_in(value.__code__))
            reached = [(each, None) for each in (owner, *_variables(value, names))]
        elif isinstance(value, functools.partial):
            reached = [(x, None) for x in (value.func, *value.args, *value.keywords.values())]
        elif isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            reached = [(item, None) for item in items] if len(items) <= _MOST_ITEMS else []
        else:
            holder = None if isinstance(value, type | types.ModuleType) else value
            wanted = sorted({*names, "__call__"})
            reached = [(inspect.getattr_static(value, name, None), holder) for name in wanted]
        for each, its_owner in reached:
            if each is not None:
                yield from visit(each, its_owner, names, depth + 1)

    return visit(function, None, frozenset(), 0)


def _variables(function: types.FunctionType, names: frozenset[str]) -> Iterator[object]:
    yield from (function.__globals__.get(name) for name in sorted(names))
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_skipped(value: object, home: str) -> bool:
    if isinstance(value, types.ModuleType):
        module = value.__name__
    elif isinstance(value, types.FunctionType | type):
        module = value.__module__ or ""
    else:
        return isinstance(value, str | bytes | int | float)
    return module != home and module.partition(".")[0] in _LIBRARIES
