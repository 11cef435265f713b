"""What makes two runs of a program the same run."""

import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from promptflow_icl.core.draft import digest
from promptflow_icl.core.predictor import Predictor
from promptflow_icl.core.saved import as_json
from promptflow_icl.core.scope import as_lm, current_lm
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import Live
from promptflow_icl.types import LM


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
        steps[program.name + path] = own | {"defaults": _data(step.declared.defaults)}
    for path, lesson in lessons.items():
        steps.setdefault(program.name + path, {})["demonstrations"] = digest(as_json(lesson))
    return steps


def _now(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value.read() if isinstance(value, Live) else value for key, value in settings.items()
    }


def describe_lm(lm: LM) -> str:
    """Not a server's address: a run may resume on the same model at another port."""
    options = getattr(lm, "options", None)
    return f"{lm.info.name} ({lm.info.mode}{f', options {digest(options)}' if options else ''})"


def describe_function(function: Callable[..., Any]) -> str:
    """Its name, and a digest of its own code."""
    if isinstance(function, functools.partial):
        return f"{describe_function(function.func)} {_data([function.args, function.keywords])}"
    if isinstance(function, types.MethodType):
        # An object's `fingerprint` stands for the settings that its methods read.
        owned = getattr(function.__self__, "fingerprint", "")
        return f"{describe_function(function.__func__)} {owned}".strip()
    if not isinstance(function, types.FunctionType):
        return type(function).__name__
    if function.__module__.startswith("promptflow_icl."):
        return function.__name__
    return f"{function.__name__} {_data([_code(function.__code__), function.__defaults__])}"


def _data(value: Any) -> str:
    """A digest in which an object counts by its type alone: its text may hold an address."""
    return digest(to_jsonable_python(value, fallback=lambda other: type(other).__name__))


def _code(code: types.CodeType) -> list[Any]:
    constants = [_code(c) if isinstance(c, types.CodeType) else _fixed(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _fixed(constant: Any) -> Any:
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
