"""A Python function as a tool: what the model is told of it, and the check of its arguments."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, Field, PydanticUserError, create_model

from promptflow_icl.core.step import Step, step_of
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.schemas import untitled
from promptflow_icl.types import Tool


@dataclass(frozen=True)
class Function:
    """`parse` turns the model's JSON into arguments for `run`, or raises ValueError."""

    tool: Tool
    parse: Callable[[str], dict[str, Any]]
    run: Callable[..., Any]


def as_function(given: Callable[..., Any] | Function) -> Function:
    if isinstance(given, Function):
        return given
    given = step_of(given)  # type: ignore[arg-type]
    # A functools.partial has neither name nor docstring.
    named: Any = getattr(given, "func", given)
    name = getattr(named, "__name__", "")
    if not (callable(given) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
        raise DefinitionError(f"A tool is a function with a name in ASCII, not {given!r:.60}.")
    try:
        arguments = create_model(
            name, __config__=ConfigDict(extra="forbid"), **_fields(given, name)
        )
        schema = arguments.model_json_schema()
    except (PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0]
        raise DefinitionError(f"The tool '{name}' takes a type that JSON lacks: {cause}") from error

    def parse(text: str) -> dict[str, Any]:
        valid = arguments.model_validate_json(text)
        fields = (
            item for item in arguments.model_fields.items() if item[0] in valid.model_fields_set
        )
        return {str(field.alias): getattr(valid, key) for key, field in fields}

    def run(**values: Any) -> Any:
        bound = inspect.BoundArguments(inspect.signature(given), values)
        bound.apply_defaults()
        return given(*bound.args, **bound.kwargs)

    return Function(Tool(name, inspect.getdoc(named) or "", untitled(schema)), parse, run)


def _fields(function: Callable[..., Any], name: str) -> dict[str, Any]:
    # What a partial has fixed, such as a user's id, is not the model's to change.
    fixed = getattr(function, "keywords", {})
    fields: dict[str, Any] = {}
    types = function.declared.types if isinstance(function, Step) else {}
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        if parameter.name in fixed:
            continue
        kind = types.get(parameter.name, parameter.annotation)
        if kind is parameter.empty or parameter.kind in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            raise DefinitionError(f"The tool '{name}' needs a name and a type for {parameter}.")
        default = ... if parameter.default is parameter.empty else parameter.default
        # By alias, since a parameter may have a name that pydantic keeps for itself.
        fields[f"field{len(fields)}"] = kind, Field(default, alias=parameter.name)
    return fields
