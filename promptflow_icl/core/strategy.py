"""What a strategy is: a frozen value that edits a step's request, runs around it, or both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    overload,
)

from promptflow_icl.checks import check_count, refuse_unknown
from promptflow_icl.core.draft import Draft, Names, as_names
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.signature import Signature
from promptflow_icl.types import Notes, Passage

if TYPE_CHECKING:
    from promptflow_icl.core.call import Call
    from promptflow_icl.core.step import Step

P = ParamSpec("P")
R = TypeVar("R")
Owner = TypeVar("Owner")


class Strategy(Protocol):
    """A decorator that keeps a step's signature."""

    def __call__(self, step: Step[P, R], /) -> Step[P, R]: ...


class SearchStrategy(Protocol):
    """A decorator that fills a step's first parameter, and takes it out of the signature."""

    @overload
    def __call__(self, step: Step[Concatenate[list[Passage], P], R], /) -> Step[P, R]: ...
    # For a method. It is typed as a Callable, since mypy takes two Step overloads for one.
    @overload
    def __call__(
        self, step: Callable[Concatenate[Owner, list[Passage], P], R], /
    ) -> Step[Concatenate[Owner, P], R]: ...


class Tuning(NamedTuple):
    """What `@icl.tunable` adds to a strategy that a function made."""

    choices: Mapping[str, Sequence[Any]]
    remake: Callable[..., AnyStrategy]


@dataclass(frozen=True)
class AnyStrategy:
    """What BaseStrategy and BaseSearch share. They differ in their type as decorators.

    A field named `examples` is checked against the step and saved with it. One named `on` must
    name parameters of the step.
    """

    tuning: Tuning | None = field(default=None, kw_only=True, repr=False, compare=False)

    # For each field that `optimize` may change, the values to try.
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {}
    # Whether `around` takes the place of the model's request, and so runs beneath all others.
    innermost: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """Its name in traces and saved programs."""
        return type(self).__name__

    def edit(self, draft: Draft) -> Draft:
        """Change the request of the decorated step, wherever the strategy is in the stack."""
        return draft

    def around(self, call: Call) -> Any:
        """Run in the place of all that is beneath the strategy, and give the value."""
        return call.proceed()

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        """The steps that it calls, so that they are saved and loaded with the decorated one."""
        return ()

    def conflicts(self) -> Iterable[str]:
        """The names of the strategies that it cannot be stacked with."""
        return ()

    def check(self, signature: Signature) -> None:
        """Raise DefinitionError if it cannot work on a step with this signature."""

    @property
    def edits(self) -> bool:
        return type(self).edit is not AnyStrategy.edit

    @property
    def wraps(self) -> bool:
        return type(self).around is not AnyStrategy.around

    @property
    def tunable_settings(self) -> Mapping[str, Sequence[Any]]:
        return self.tuning.choices if self.tuning else self.search_space

    def with_settings(self, **changes: Any) -> AnyStrategy:
        # A saved file may change a number or a method, but never name a model or a server.
        refuse_unknown(changes, list(self.tunable_settings), f"setting of {self.name}:")
        try:
            return self.tuning.remake(**changes) if self.tuning else replace(self, **changes)
        except TypeError as error:
            raise DefinitionError(f"{self.name} cannot take {changes}.") from error

    def _decorate(self, step: Any) -> Any:
        if not hasattr(step, "with_strategy"):
            raise DefinitionError(
                f"{self.name} decorates a step. Write it with parentheses, as @{self.name}(...), "
                "and put @icl.step or @icl.program below it."
            )
        return step.with_strategy(self)


@dataclass(frozen=True)
class BaseStrategy(AnyStrategy):
    """Subclass it as a frozen dataclass, and write `edit`, `around` or both."""

    def __call__(self, step: Step[P, R], /) -> Step[P, R]:
        decorated: Step[P, R] = self._decorate(step)
        return decorated


@dataclass(frozen=True, kw_only=True)
class BaseSearch(AnyStrategy):
    """Subclass it as a frozen dataclass, and write `find`. The step gets the first k passages."""

    k: int = 5
    # After the first two passages, those that score less are left out.
    min_score: float | None = None
    # The arguments to search by. Without it, all those that are text.
    on: Names = None
    # The arguments that filter the index. They reach neither the query nor the prompt.
    where: Names = None

    def __post_init__(self) -> None:
        check_count("k", self.k)
        if both := set(as_names(self.on)) & set(as_names(self.where)):
            raise DefinitionError(f"'{min(both)}' is in both on= and where=. Keep it in one.")

    @overload
    def __call__(self, step: Step[Concatenate[list[Passage], P], R], /) -> Step[P, R]: ...
    @overload
    def __call__(
        self, step: Callable[Concatenate[Owner, list[Passage], P], R], /
    ) -> Step[Concatenate[Owner, P], R]: ...
    def __call__(self, step: Any, /) -> Any:
        return self._decorate(step)

    def find(self, call: Call) -> Sequence[Passage]:
        """Passages, best first. `Notes` among them are shown too, and do not count as found."""
        raise NotImplementedError

    def check(self, signature: Signature) -> None:
        first, *others = list(signature.types) or [""]
        if first not in signature.passage_inputs:
            raise DefinitionError(
                "it fills the first parameter, which must be a list[icl.Passage]. "
                f"The signature is {signature}."
            )
        refuse_unknown(as_names(self.where), others, "parameter in where=:")

    def around(self, call: Call) -> Any:
        found = list(self.find(call))
        notes = [passage for passage in found if isinstance(passage, Notes)]
        ranked = [passage for passage in found if not isinstance(passage, Notes)]
        if self.where:
            call.check_filtered(ranked)
        call.trace.ranked = ranked
        call.trace.passages = [
            passage
            for rank, passage in enumerate(ranked[: self.k])
            if rank < 2 or self.min_score is None or passage.score >= self.min_score
        ]
        context = next(iter(call.step.declared.types))
        return call.proceed(**{context: [*call.trace.passages, *notes]})
