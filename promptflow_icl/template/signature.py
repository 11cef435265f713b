"""The typed inputs and output of a step or program."""

import dis
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter

from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.structures import codec_for, convert, is_model, unwrap
from promptflow_icl.types import Passage


@dataclass(frozen=True)
class Signature:
    """`parameters` leaves out a method's `self`, which is never shown to a model."""

    name: str
    doc: str
    parameters: inspect.Signature
    types: Mapping[str, Any]
    output: Any
    is_method: bool

    @cached_property
    def output_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.output)

    @cached_property
    def passage_inputs(self) -> tuple[str, ...]:
        return tuple(name for name, kind in self.types.items() if _holds_passages(kind))

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        parameters = self.parameters.parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    def typed(self, name: str, value: Any) -> Any:
        """An input from a file or an example, as its parameter's type."""
        if name in self.passage_inputs and isinstance(value, str | list):
            texts = [value] if isinstance(value, str) else value
            value = [Passage(text=text) if isinstance(text, str) else text for text in texts]
        return convert(value, self.types[name])

    def __str__(self) -> str:
        """The same text in any module or process, and another text once a type changes."""
        inputs = ", ".join(f"{name}: {_spell(kind)}" for name, kind in self.types.items())
        return f"({inputs}) -> {_spell(self.output)}"


def read_signature(function: Callable[..., Any], *, for_model: bool) -> Signature:
    """A function's signature. One that a model implements must be fully typed, and bodiless."""
    if not inspect.isfunction(function):
        raise DefinitionError(f"Expected a function, and got {function!r}. Put @step lowest.")
    name = function.__name__
    parameters = list(inspect.signature(function).parameters.values())
    is_method = bool(parameters) and parameters[0].name == "self"
    parameters = parameters[1:] if is_method else parameters
    if loose := [p for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]:
        raise DefinitionError(f"'{name}' takes {loose[0]}. Give each input a name.")
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        if for_model:
            raise DefinitionError(f"'{name}': {error}. Define types at module level.") from error
        hints = {}
    signature = Signature(
        name=name,
        doc=inspect.getdoc(function) or "",
        parameters=inspect.Signature(parameters),
        types={p.name: hints.get(p.name, Any) for p in parameters},
        output=hints.get("return", Any),
        is_method=is_method,
    )
    if for_model:
        _check_types(signature, hints)
        if _has_body(function):
            raise DefinitionError(
                f"Step '{name}' has a body, which would never run. Use @icl.program for code, "
                "or leave only a docstring and `raise NotImplementedError`."
            )
    return signature


def taken_by(
    function: Callable[..., Any], offered: Mapping[str, Any], after: int
) -> dict[str, Any]:
    """Those of the offered arguments that the function names, past its first few parameters."""
    try:
        names = list(inspect.signature(function).parameters)[after:]
    except ValueError:  # Some built-ins have no signature.
        return {}
    return {name: offered[name] for name in names if name in offered}


def _check_types(signature: Signature, hints: Mapping[str, Any]) -> None:
    for name in [*signature.types, "return"]:
        place = "its result" if name == "return" else f"'{name}'"
        if name not in hints:
            raise DefinitionError(f"Step '{signature.name}' needs a type annotation for {place}.")
        try:
            if name == "return":
                codec_for(hints[name], {})
            else:
                TypeAdapter(hints[name]).json_schema()
        except (TypeError, PydanticUserError) as error:
            advice = "it has no text form" if isinstance(error, PydanticUserError) else error
            raise DefinitionError(
                f"Step '{signature.name}' has the unsupported type {_spell(hints[name])} "
                f"for {place}: {advice}."
            ) from error


def _has_body(function: Callable[..., Any]) -> bool:
    code = function.__code__
    if code.co_names == ("NotImplementedError",):
        return False
    loads = (op for op in dis.get_instructions(code) if "LOAD" in op.opname or "CONST" in op.opname)
    return any(op.argval is not None for op in loads)


def _holds_passages(annotation: Any) -> bool:
    kind = unwrap(annotation)[0]
    return get_origin(kind) in (list, Sequence) and get_args(kind) == (Passage,)


def _spell(annotation: Any, within: tuple[Any, ...] = ()) -> str:
    kind, nullable = unwrap(annotation)
    name = getattr(kind, "__name__", "Union" if get_args(kind) else repr(kind))
    if get_origin(kind) is typing.Literal:
        name += repr(list(get_args(kind)))
    elif get_args(kind):
        name += f"[{', '.join(_spell(part, within) for part in get_args(kind))}]"
    elif is_model(kind) and kind not in within:
        fields = kind.model_fields.items()
        name += f"({', '.join(f'{n}: {_spell(f.annotation, (*within, kind))}' for n, f in fields)})"
    elif members := getattr(kind, "__members__", None):
        name += f"({', '.join(members)})"
    return f"{name} | None" if nullable else name
