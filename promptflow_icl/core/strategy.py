"""The three ways to make a strategy. The built-in ones are made with them too.

`settings` are recorded with an evaluation, so that a run with other ones is never resumed.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from promptflow_icl.checks import check_count, refuse_unknown
from promptflow_icl.core.call import Call, Wrapper
from promptflow_icl.core.draft import Draft, Edit, On, names_in
from promptflow_icl.core.predictor import Predictor
from promptflow_icl.core.step import Step
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import Example, Passage

P = ParamSpec("P")
R = TypeVar("R")
Owner = TypeVar("Owner")


class Notes(Passage):
    """What a strategy has worked out, in the shape of a passage."""


@dataclass(frozen=True)
class Live:
    """A setting that can change after the step is defined, and is read when a run starts."""

    read: Callable[[], Any]


class Strategy(Protocol):
    """A decorator that keeps a step's signature."""

    def __call__(self, step: Step[P, R], /) -> Step[P, R]: ...


class SearchStrategy(Protocol):
    """A decorator that fills a step's first parameter, and takes it out of the signature."""

    @overload
    def __call__(self, step: Step[Concatenate[list[Passage], P], R], /) -> Step[P, R]: ...
    # For a method. Were this a Step too, mypy would never get past the overload above.
    @overload
    def __call__(
        self, step: Callable[Concatenate[Owner, list[Passage], P], R], /
    ) -> Step[Concatenate[Owner, P], R]: ...


def editing(
    name: str,
    change: Callable[[Draft], Draft],
    *,
    examples: Iterable[Example] | None = None,
    on: On = None,
    excludes: Iterable[str] = (),
    **settings: Any,
) -> Strategy:
    """A strategy that changes the request of the decorated step, wherever it is in the stack.

    `examples` are checked against the step, saved with it, and handed back as `draft.examples`.
    `excludes` names the strategies that it cannot be stacked with.
    """
    pool = None if examples is None else tuple(examples)
    edit = Edit(name, change, pool, {"on": on, **settings}, tuple(excludes))

    def decorate(step: Step[P, R], /) -> Step[P, R]:
        _check(name, step, on)
        if not isinstance(step.body, Predictor):
            raise DefinitionError(
                f"{name} changes a model's request, and '{step.name}' is a program. "
                "Put it on a step inside, or give the program demonstrations with icl.bootstrap."
            )
        try:
            body = step.body.with_edit(edit)
        except DefinitionError as error:
            raise DefinitionError(f"{name} on '{step.name}': {error}") from error
        return _without_clash(replace(step, body=body))

    return decorate


def wrapping(
    name: str,
    around: Callable[[Call], Any],
    *,
    steps: Sequence[Step[..., Any]] = (),
    **settings: Any,
) -> Strategy:
    """A strategy that runs `around` in the step's place. `steps` are its own inner steps."""
    wrapper = Wrapper(name, around, None, tuple(steps), settings)

    def decorate(step: Step[P, R], /) -> Step[P, R]:
        _check(name, step, None)
        return _without_clash(replace(step, wrappers=(wrapper, *step.wrappers)))

    return decorate


def searching(
    name: str,
    find: Callable[[Call], Sequence[Passage]],
    *,
    k: int,
    min_score: float | None = None,
    steps: Sequence[Step[..., Any]] = (),
    on: On = None,
    **settings: Any,
) -> SearchStrategy:
    """A strategy that gives the step the first k passages from `find`, and traces all of them.

    After the first two, those that score under `min_score` are left out.
    `Notes` among them are shown to the step after the k, and do not count as found.
    """
    check_count("k", k)

    def decorate(step: Step[..., Any], /) -> Step[..., Any]:
        _check(name, step, on)
        if other := next((wrapper for wrapper in step.wrappers if wrapper.fills), None):
            raise DefinitionError(
                f"'{step.name}' has two searches, {name} and {other.name}. Keep one."
            )
        first = next(iter(step.declared.types), "")
        if first not in step.declared.passage_inputs:
            raise DefinitionError(
                f"{name} fills the first parameter of '{step.name}', which must be a "
                f"list[icl.Passage]. Its signature is {step.declared}."
            )

        def around(call: Call) -> Any:
            found = list(find(call))
            notes = [passage for passage in found if isinstance(passage, Notes)]
            call.trace.ranked = [passage for passage in found if passage not in notes]
            call.trace.passages = [
                passage
                for rank, passage in enumerate(call.trace.ranked[:k])
                if rank < 2 or min_score is None or passage.score >= min_score
            ]
            return call.proceed(**{first: [*call.trace.passages, *notes]})

        options = {"k": k, "min_score": min_score, "on": on, **settings}
        wrapper = Wrapper(name, around, first, tuple(steps), options)
        return replace(step, wrappers=(wrapper, *step.wrappers))

    return cast(SearchStrategy, decorate)


def _without_clash(step: Step[P, R]) -> Step[P, R]:
    edits = step.body.edits if isinstance(step.body, Predictor) else ()
    names = {edit.name for edit in edits} | {wrapper.name for wrapper in step.wrappers}
    for edit in edits:
        if clashing := names.intersection(edit.excludes) - {edit.name}:
            other = min(clashing).partition("#")[0]
            raise DefinitionError(
                f"'{step.name}' has both {edit.name} and {other}, which cannot "
                "work together. Keep one."
            )
    return step


def _check(name: str, step: object, on: On) -> None:
    if not isinstance(step, Step):
        raise DefinitionError(f"{name} decorates a step. Put @icl.step or @icl.program below it.")
    try:
        refuse_unknown(names_in(on), list(step.declared.types), "parameter")
    except DefinitionError as error:
        raise DefinitionError(f"{name}(on=...) on '{step.name}': {error}") from error
