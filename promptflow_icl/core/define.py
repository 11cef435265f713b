"""The decorators that make steps."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from promptflow_icl.checks import check_count
from promptflow_icl.core.predictor import Predictor
from promptflow_icl.core.step import Step
from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import PathLike
from promptflow_icl.template.form import Form
from promptflow_icl.template.signature import read_signature
from promptflow_icl.template.wording import Template
from promptflow_icl.types import LM

P = ParamSpec("P")
R = TypeVar("R")


class StepDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Step[P, R]: ...


@overload
def step(function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step(
    *,
    template: PathLike | Template | None = None,
    name: str | None = None,
    lm: LM | str | None = None,
    max_tokens: int | None = None,
    temperature: float = 0.0,
    stop: str | Sequence[str] = (),
) -> StepDecorator: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    template: PathLike | Template | None = None,
    name: str | None = None,
    lm: LM | str | None = None,
    max_tokens: int | None = None,
    temperature: float = 0.0,
    stop: str | Sequence[str] = (),
) -> Any:
    """Have a model implement a typed function.

    The wording comes from `template`, or else from the docstring and the parameters' names.
    `stop` ends the answer, not the rationale before it.
    """
    stops = (stop,) if isinstance(stop, str) else tuple(stop)
    if not all(stops):
        raise DefinitionError("A stop string cannot be empty.")
    if not temperature >= 0:
        raise DefinitionError(f"temperature must be 0 or more, not {temperature}.")
    if max_tokens is not None:
        check_count("max_tokens", max_tokens)

    def decorate(function: Callable[P, R], /) -> Step[P, R]:
        signature = read_signature(function, for_model=True)
        wording = template or Template()
        wording = wording if isinstance(wording, Template) else Template.load(wording)
        try:
            form = Form(signature, wording)
        except DefinitionError as error:
            source = "Its wording" if isinstance(template, Template | None) else template
            raise DefinitionError(
                f"{source} does not fit step '{signature.name}': {error}"
            ) from error
        body = Predictor(form, lm, max_tokens, temperature, stops)
        return Step(name or signature.name, signature, body, awaits_self=signature.is_method)

    return decorate if function is None else decorate(function)


def step_of(given: Step[P, R]) -> Step[P, R]:
    """An object whose `__call__` is a step, as an Assistant's is, stands for that step."""
    call = getattr(given, "__call__", None)  # noqa: B004 (the value is wanted)
    return call if isinstance(call, Step) else given


def program(function: Callable[P, R], /) -> Step[P, R]:
    """Make plain Python that calls steps into a step, so that it is traced, voted on and saved."""
    signature = read_signature(function, for_model=False)
    name = signature.name.replace("<lambda>", "program")
    return Step(name, signature, function, awaits_self=signature.is_method)
