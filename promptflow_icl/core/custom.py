"""Strategies made of plain functions, for those who would rather not write a class."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from promptflow_icl.core.call import Call
from promptflow_icl.core.draft import Draft, Names
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import (
    AnyStrategy,
    BaseSearch,
    BaseStrategy,
    SearchStrategy,
    Strategy,
    Tuning,
)
from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import Example, Passage

Factory = TypeVar("Factory", bound=Callable[..., Any])


@dataclass(frozen=True)
class _FromFunction(AnyStrategy):
    label: str
    function: Callable[..., Any]
    settings: Mapping[str, Any]
    steps: Sequence[Step[..., Any]] = ()

    @property
    def name(self) -> str:
        return self.label

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        return self.steps


@dataclass(frozen=True, kw_only=True)
class _Editing(_FromFunction, BaseStrategy):
    examples: Iterable[Example] | None = field(repr=False)
    on: Names
    excludes: tuple[str, ...]

    def edit(self, draft: Draft) -> Draft:
        return cast(Draft, self.function(draft))

    def conflicts(self) -> Iterable[str]:
        return self.excludes


class _Wrapping(_FromFunction, BaseStrategy):
    def around(self, call: Call) -> Any:
        return self.function(call)


@dataclass(frozen=True)
class _Searching(_FromFunction, BaseSearch):
    def find(self, call: Call) -> Sequence[Passage]:
        return cast(Sequence[Passage], self.function(call))


def editing(
    name: str,
    change: Callable[[Draft], Draft],
    *,
    examples: Iterable[Example] | None = None,
    on: Names = None,
    excludes: Iterable[str] = (),
    **settings: Any,
) -> Strategy:
    """A strategy that changes the request of the decorated step, wherever it is in the stack.

    `examples` are checked against the step, saved with it, and handed back as `draft.examples`.
    `excludes` names the strategies that it cannot be stacked with.
    """
    pool = None if examples is None else tuple(examples)
    return _Editing(name, change, settings, examples=pool, on=on, excludes=tuple(excludes))


def wrapping(
    name: str,
    around: Callable[[Call], Any],
    *,
    steps: Sequence[Step[..., Any]] = (),
    **settings: Any,
) -> Strategy:
    """A strategy that runs `around` in the step's place. `steps` are its own inner steps."""
    return _Wrapping(name, around, settings, tuple(steps))


def searching(
    name: str,
    find: Callable[[Call], Sequence[Passage]],
    *,
    k: int,
    min_score: float | None = None,
    steps: Sequence[Step[..., Any]] = (),
    on: Names = None,
    where: Names = None,
    **settings: Any,
) -> SearchStrategy:
    """A strategy that gives the step the first k passages from `find`, and traces all of them."""
    return _Searching(
        name, find, settings, tuple(steps), k=k, min_score=min_score, on=on, where=where
    )


def tunable(**choices: Sequence[Any]) -> Callable[[Factory], Factory]:
    """Mark a strategy's function, which must have the strategy's name, with values to try."""

    def mark(factory: Factory) -> Factory:
        @functools.wraps(factory)
        def make(*args: Any, **kwargs: Any) -> Callable[[Step[..., Any]], Step[..., Any]]:
            arguments = inspect.signature(factory).bind(*args, **kwargs).arguments
            strategy = factory(*args, **kwargs)

            def decorate(step: Step[..., Any]) -> Step[..., Any]:
                def remake(**changes: Any) -> AnyStrategy:
                    return _added(make(**arguments | changes)(step), step, factory.__name__)

                decorated: Step[..., Any] = strategy(step)
                added = _added(decorated, step, factory.__name__)
                marked = replace(added, tuning=Tuning(choices, remake))
                stack = (marked if each is added else each for each in decorated.strategies)
                return replace(decorated, strategies=tuple(stack))

            return decorate

        return cast(Factory, make)

    return mark


def _added(after: Step[..., Any], before: Step[..., Any], name: str) -> AnyStrategy:
    added = after.strategies[: len(after.strategies) - len(before.strategies)]
    if not added:
        raise DefinitionError(f"@icl.tunable marks '{name}', which makes no strategy.")
    return next((strategy for strategy in added if strategy.name == name), added[0])
