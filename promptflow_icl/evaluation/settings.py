"""What makes two runs of a program the same run."""

import contextlib
import dis
import functools
import inspect
import site
import sysconfig
import types
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from promptflow_icl.core.predictor import Predictor
from promptflow_icl.core.saved import as_json
from promptflow_icl.core.scope import as_lm, current_lm
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import Live
from promptflow_icl.plain import digest
from promptflow_icl.types import LM

_PACKAGE = f"{Path(__file__).parents[1]}/"
_LIBRARIES = (_PACKAGE, sysconfig.get_path("stdlib"), "<frozen", *site.getsitepackages())


def describe(program: Step[..., Any]) -> dict[str, Any]:
    """The model, options, strategies, wording and code of each step. Fails if a model is down."""
    lessons, steps = program.learned(), {}
    for path, step, _ in program.walk():
        own: dict[str, Any] = {"strategies": [wrapper.name for wrapper in step.wrappers]}
        for wrapper in step.wrappers:
            own[wrapper.name] = _now(wrapper.settings)
        if isinstance(body := step.body, Predictor):
            own |= {edit.name: _now(edit.settings) for edit in body.edits}
            own |= {
                "model": describe_lm(current_lm() if body.lm is None else as_lm(body.lm)),
                "options": [body.max_tokens, body.temperature, body.stop],
                "wording": digest(
                    [body.form.instructions, body.form.signature.output_adapter.json_schema()]
                ),
            }
        else:
            own["code"] = describe_function(body)
            # An object's `fingerprint` stands for the settings that its methods read.
            if mark := getattr(getattr(body, "__self__", None), "fingerprint", None):
                own["settings"] = str(mark)
        steps[program.name + path] = own | {"defaults": _data(step.declared.defaults)}
    for path, lesson in lessons.items():
        steps.setdefault(program.name + path, {})["demonstrations"] = digest(as_json(lesson))
    return steps


def _now(settings: Mapping[str, Any]) -> dict[str, Any]:
    def now(value: Any) -> Any:
        if isinstance(value, Live):
            return value.read()
        return describe_function(value) if callable(value) else value

    return {key: now(value) for key, value in settings.items()}


def describe_lm(lm: LM) -> str:
    """Not a server's address: a run may resume on the same model at another port."""
    options = getattr(lm, "options", None)
    return f"{lm.info.name} ({lm.info.mode}{f', options {digest(options)}' if options else ''})"


def describe_function(function: Callable[..., Any]) -> Any:
    """Its name and a digest of its code and helpers; and one of each variable that they read."""
    if isinstance(function, functools.partial):
        return [describe_function(function.func), _data([function.args, function.keywords])]
    owner, function = getattr(function, "__self__", None), getattr(function, "__func__", function)
    if not isinstance(function, types.FunctionType):
        return type(function).__name__
    if str(function.__module__).startswith("promptflow_icl."):
        return function.__name__
    reached, parts = [function], list[Any]()
    variables, assigned = defaultdict[str, list[Any]](list), set[str]()
    for own in reached:
        parts += [_code(own.__code__), own.__defaults__, own.__kwdefaults__]
        assigned |= _names(own.__code__, "STORE_GLOBAL", "STORE_DEREF")
        assigned |= {f".{name}" for name in _names(own.__code__, "STORE_ATTR")}
        for name, value in _named(own, owner):
            if isinstance(value, str | int | float | tuple | Enum) and "__" not in name:
                variables[name].append(value)
            # Under a decorator such as functools.cache, too. Lookups are static, and run no code.
            for found in (value, inspect.getattr_static(value, "__wrapped__", None)):
                if inspect.isfunction(found) and _is_users(found) and found not in reached:
                    reached.append(found)
    code = f"{function.__name__} {_data(parts)}"
    # What the code itself assigns, such as a count of calls, is no setting.
    read = {f"variable {n}": _data(own) for n, own in variables.items() if n not in assigned}
    return {"": code, **read} if read else code


def _names(code: types.CodeType, *operations: str) -> set[str]:
    """What the code, and any inside it, does one of these operations on."""
    inner = (_names(c, *operations) for c in code.co_consts if isinstance(c, types.CodeType))
    return {op.argval for op in dis.get_instructions(code) if op.opname in operations}.union(*inner)


def _named(function: types.FunctionType, owner: object) -> Iterator[tuple[str, Any]]:
    """Its variables; and as ".name", attributes of `owner` and of the modules among those."""
    loaded = sorted(_names(function.__code__, "LOAD_GLOBAL") & function.__globals__.keys())
    values = {name: function.__globals__[name] for name in loaded}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            values[name] = cell.cell_contents
    yield from values.items()
    for holder in (owner, *(v for v in values.values() if inspect.ismodule(v) and _is_users(v))):
        for name in sorted(_names(function.__code__, "LOAD_ATTR", "LOAD_METHOD")):
            yield f".{name}", inspect.getattr_static(holder, name, None)


def _is_users(value: types.FunctionType | types.ModuleType) -> bool:
    file = value.__code__.co_filename if inspect.isfunction(value) else vars(value).get("__file__")
    return bool(file) and not str(file).startswith(_LIBRARIES)


def _data(value: Any) -> str:
    """A digest in which an object counts by its type alone: its text may hold an address."""

    def stable(part: Any) -> Any:
        if isinstance(part, set | frozenset):  # Its order differs between processes.
            return sorted(map(_data, part))
        if isinstance(part, Mapping):
            return {key: stable(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return list(map(stable, part))
        return type(part).__name__ if isinstance(part, Iterator) else part

    return digest(
        to_jsonable_python(stable(value), bytes_mode="hex", fallback=lambda x: type(x).__name__)
    )


def _code(code: types.CodeType) -> list[Any]:
    constants = [_code(c) if isinstance(c, types.CodeType) else _fixed(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _fixed(constant: Any) -> Any:
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
