"""The decorators that make steps."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from promptflow_icl.checks import check_count
from promptflow_icl.core.body import Predictor, Program
from promptflow_icl.core.step import Step
from promptflow_icl.demonstrate.few_shot import few_shot
from promptflow_icl.demonstrate.knn_demos import knn_demos
from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import PathLike
from promptflow_icl.predict.rank import rank
from promptflow_icl.template.form import Form
from promptflow_icl.template.signature import read_signature
from promptflow_icl.template.wording import Template
from promptflow_icl.types import LM

P = ParamSpec("P")
R = TypeVar("R")

# The strategies that `optimize` may add to a step, and so a saved file too. They need nothing but
# settings and examples.
_ADDABLE = (few_shot(()), knn_demos(()), rank())


class StepDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[R]], /) -> Step[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Step[P, R]: ...


@overload
def step(function: Callable[P, Awaitable[R]], /) -> Step[P, R]: ...
@overload
def step(function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step(
    *,
    instructions: str | None = None,
    template: PathLike | Template | None = None,
    name: str | None = None,
    lm: LM | str | None = None,
    max_tokens: int | None = None,
    temperature: float = 0.0,
    stop: str | Sequence[str] = (),
    retries: int = 1,
) -> StepDecorator: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    instructions: str | None = None,
    template: PathLike | Template | None = None,
    name: str | None = None,
    lm: LM | str | None = None,
    max_tokens: int | None = None,
    temperature: float = 0.0,
    stop: str | Sequence[str] = (),
    retries: int = 1,
) -> Any:
    """Have a model implement a typed function.

    The wording comes from `instructions` and `template`, or else from the docstring and the
    parameters' names. `stop` ends the answer, not the rationale before it. `retries` counts the
    tries after an invalid first reply.
    """
    stops = (stop,) if isinstance(stop, str) else tuple(stop)
    if not all(stops):
        raise DefinitionError("A stop string cannot be empty.")
    if not temperature >= 0:
        raise DefinitionError(f"temperature must be 0 or more, not {temperature}.")
    if max_tokens is not None:
        check_count("max_tokens", max_tokens)
    check_count("retries", retries, least=0)
    if not isinstance(instructions, str | None):
        raise DefinitionError(f"instructions must be text, not {instructions!r:.60}.")

    def decorate(function: Callable[..., Any], /) -> Step[..., Any]:
        signature = read_signature(function, for_model=True)
        wording = template or Template()
        wording = wording if isinstance(wording, Template) else Template.load(wording)
        if instructions is not None:
            wording = replace(wording, instructions=instructions)
        try:
            form = Form(signature, wording)
        except DefinitionError as error:
            source = "Its wording" if isinstance(template, Template | None) else template
            raise DefinitionError(
                f"{source} does not fit step '{signature.name}': {error}"
            ) from error
        body = Predictor(form, lm, max_tokens, temperature, stops, retries, _ADDABLE)
        return Step(name or signature.name, signature, body, needs_self=signature.is_method)

    return decorate if function is None else decorate(function)


@overload
def program(
    function: Callable[P, Awaitable[R]], /, *, steps: Sequence[Step[..., Any]] | None = None
) -> Step[P, R]: ...
@overload
def program(
    function: Callable[P, R], /, *, steps: Sequence[Step[..., Any]] | None = None
) -> Step[P, R]: ...
@overload
def program(*, steps: Sequence[Step[..., Any]] | None = None) -> StepDecorator: ...
def program(
    function: Callable[..., Any] | None = None, /, *, steps: Sequence[Step[..., Any]] | None = None
) -> Any:
    """Make Python that calls steps into a step, so that it is traced, voted on and saved.

    `steps` declares the steps that it calls. Without it, they are known once it has run.
    """
    if others := [each for each in steps or () if not isinstance(each, Step)]:
        raise DefinitionError(f"steps= takes steps, and got {others[0]!r:.60}.")

    def decorate(function: Callable[..., Any], /) -> Step[..., Any]:
        signature = read_signature(function, for_model=False)
        name = signature.name.replace("<lambda>", "program")
        body = Program(function, None if steps is None else tuple(steps))
        return Step(name, signature, body, needs_self=signature.is_method)

    return decorate if function is None else decorate(function)
