"""The typed inputs and output of a step or program."""

import ast
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args, get_origin

from pydantic import PydanticUserError, SecretStr, TypeAdapter

from promptflow_icl.checks import explain
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.template.annotations import is_model, nested, unwrap
from promptflow_icl.template.cited import Cited
from promptflow_icl.template.context import ValidationContext
from promptflow_icl.template.span import Span
from promptflow_icl.template.structures import codec_for, convert
from promptflow_icl.template.values import SECRETS
from promptflow_icl.types import Message, Passage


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
        return tuple(name for name, kind in self.types.items() if _is_list_of(kind, Passage))

    @cached_property
    def history_inputs(self) -> tuple[str, ...]:
        return tuple(name for name, kind in self.types.items() if _is_list_of(kind, Message))

    @cached_property
    def secret_inputs(self) -> tuple[str, ...]:
        """The parameters that are a secret, or hold one."""
        return tuple(name for name, kind in self.types.items() if _holds(kind, SECRETS))

    @cached_property
    def cites(self) -> bool:
        """Whether the result holds a `Cited`, so that passages are numbered."""
        return _holds(self.output, (Cited,))

    @cached_property
    def streams_text(self) -> bool:
        """Whether the result is the text as the model writes it."""
        return self.output in (str, Cited)

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        parameters = self.parameters.parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    def typed(self, name: str, value: Any) -> Any:
        """An input from a file or an example, as its parameter's type."""
        if name in self.passage_inputs and isinstance(value, str | list):
            texts = [value] if isinstance(value, str) else value
            value = [Passage(text=text) if isinstance(text, str) else text for text in texts]
        return convert(value, self.types[name], split_text=False)

    def with_secrets_wrapped(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs, where plain text that was passed for a SecretStr has become one."""
        wrapped = {
            name: SecretStr(inputs[name])
            for name in self.secret_inputs
            if unwrap(self.types[name])[0] is SecretStr and isinstance(inputs.get(name), str)
        }
        return {**inputs, **wrapped}

    def prepared(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """A call's inputs. Turns may come as dicts and passages as text, as they do in files."""
        if not (self.secret_inputs or self.history_inputs or self.cites):
            return inputs
        prepared = self.with_secrets_wrapped(inputs)
        for name in (*self.history_inputs, *(self.passage_inputs if self.cites else ())):
            items = inputs.get(name) or ()
            if not all(isinstance(item, Message | Passage) for item in items):
                try:
                    prepared[name] = self.typed(name, items)
                except ValueError as error:
                    raise DataError(f"'{name}' of '{self.name}': {explain(error)}.") from error
        return prepared

    def context(self, inputs: Mapping[str, Any], *, is_reply: bool) -> ValidationContext:
        passages = [each for name in self.passage_inputs for each in inputs.get(name) or ()]
        return ValidationContext({**self.defaults, **inputs}, passages, is_reply=is_reply)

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
        _check_sources(signature)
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
            advice = str(error).partition("\n")[0].rstrip(".")
            if isinstance(error, PydanticUserError) and error.code != "typed-dict-version":
                advice = "it has no text form"
            raise DefinitionError(
                f"Step '{signature.name}' has the unsupported type {_spell(hints[name])} "
                f"for {place}: {advice}."
            ) from error


def _check_sources(signature: Signature) -> None:
    """A result that cites or copies an input needs that input."""
    if signature.cites and not signature.passage_inputs:
        raise DefinitionError(
            f"Step '{signature.name}' gives a Cited, so it needs a list[icl.Passage] parameter."
        )
    for mark in nested(signature.output):
        if isinstance(mark, Span) and mark.source not in signature.types:
            raise DefinitionError(
                f"Step '{signature.name}' gives a span of '{mark.source}', which is none of its "
                f"parameters: {', '.join(signature.types)}."
            )


def _has_body(function: Callable[..., Any]) -> bool:
    """Whether its source holds real code. Without a source, as at the prompt, it is trusted."""
    try:
        # The `if` lets a method keep its indentation.
        source = inspect.getsource(function)
        tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    except (OSError, SyntaxError):
        return False
    definition = next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None)
    return definition is not None and not all(map(_is_placeholder, definition.body))


def _is_placeholder(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Return(None | ast.Constant(None)):
            return True
        case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name))):
            return name == "NotImplementedError"
    return False


def _is_list_of(annotation: Any, item: type) -> bool:
    kind = unwrap(annotation)[0]
    return get_origin(kind) in (list, Sequence) and get_args(kind) == (item,)


def _holds(annotation: Any, classes: tuple[type, ...]) -> bool:
    kinds = (get_origin(part) or part for part in nested(annotation))
    return any(isinstance(kind, type) and issubclass(kind, classes) for kind in kinds)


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
