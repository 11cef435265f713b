"""Lets `optimize`, and the files that it saves, change a strategy's settings or add a strategy."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

from promptflow_icl.checks import refuse_unknown
from promptflow_icl.errors import DefinitionError

if TYPE_CHECKING:
    from promptflow_icl.core.lesson import Settings

Factory = TypeVar("Factory", bound=Callable[..., Any])


@dataclass(frozen=True)
class Origin:
    """The call that made one of a step's strategies, and the values worth trying in its place."""

    factory: Callable[..., Any]
    arguments: Mapping[str, Any]
    choices: Mapping[str, Sequence[Any]]


# Strategies that need nothing but settings and examples, so that a step can gain them from a file.
_addable: dict[str, Origin] = {}


def tunable(*, addable: bool = False, **choices: Sequence[Any]) -> Callable[[Factory], Factory]:
    """Mark a strategy's function, which must have the strategy's name, with values to try."""

    def mark(factory: Factory) -> Factory:
        name, signature = factory.__name__, inspect.signature(factory)

        @functools.wraps(factory)
        def make(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
            strategy, bound = factory(*args, **kwargs), signature.bind(*args, **kwargs)
            bound.apply_defaults()
            # A lesson brings the pool, and the caller's iterable may be spent.
            arguments = bound.arguments | (
                {"examples": ()} if "examples" in bound.arguments else {}
            )

            def decorate(step: Any) -> Any:
                made = strategy(step)
                return replace(
                    made, origins={name: Origin(make, arguments, choices), **step.origins}
                )

            return decorate

        if addable:
            empty = {"examples": ()} if "examples" in signature.parameters else {}
            _addable[name] = Origin(make, empty, choices)
        return cast(Factory, make)

    return mark


def retuned(step: Any, settings: Settings) -> Any:
    """The model step with each named strategy made again, in its place, with other settings."""
    for name in settings.keys() - step.origins.keys():
        # A built-in strategy is marked when it is imported, which asking for it does.
        getattr(sys.modules["promptflow_icl"], name, None)
    refuse_unknown(settings, [*step.origins, *_addable], "strategy")
    for name, changes in settings.items():
        origin = step.origins.get(name) or _addable[name]
        # A file may change a number or a method, but never name a model or a server.
        refuse_unknown(changes, list(origin.choices), f"setting of {name}:")
        place = next((at for at, layer in enumerate(step.wrappers) if layer.name == name), None)
        others = tuple(layer for at, layer in enumerate(step.wrappers) if at != place)
        edits = [edit for edit in step.body.edits if edit.name != name]
        twins = [edit for edit in edits if edit.name.startswith(f"{name}#")]
        body = replace(step.body, edits=tuple(edit for edit in edits if edit not in twins))
        try:
            made = origin.factory(**{**origin.arguments, **changes})
        except TypeError as error:
            raise DefinitionError(f"{name} cannot take {dict(changes)}.") from error
        step = made(replace(step, body=body, wrappers=others))
        step = replace(step, body=replace(step.body, edits=(*step.body.edits, *twins)))
        if place is not None:
            step = replace(step, wrappers=(*others[:place], step.wrappers[0], *others[place:]))
    return step
