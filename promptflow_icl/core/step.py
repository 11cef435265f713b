"""A step: a typed function's body, the strategies on it, and what it has learned."""

from __future__ import annotations

import copy
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, overload

from promptflow_icl.core import mapping, saved, stacking, stream
from promptflow_icl.core.attempt import Preview
from promptflow_icl.core.awaiting import blocked_loops, on_thread
from promptflow_icl.core.body import Predictor, Program
from promptflow_icl.core.call import Layers
from promptflow_icl.core.draft import as_names
from promptflow_icl.core.scope import Listener, current, tracing, within
from promptflow_icl.core.state import StepState, pool_of, state_of, with_state
from promptflow_icl.core.strategy import AnyStrategy, BaseSearch
from promptflow_icl.core.stream import Stream
from promptflow_icl.core.tail_call import inherited_listener
from promptflow_icl.core.trace import Run, Trace
from promptflow_icl.errors import DataError, DefinitionError, LMError
from promptflow_icl.files import PathLike
from promptflow_icl.template.signature import Signature
from promptflow_icl.types import Prompt

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Owner = TypeVar("Owner")


@dataclass(frozen=True, eq=False, repr=False)
class Step(Generic[P, R]):
    """Made by `@icl.step` or `@icl.program`. Every change gives a new step."""

    name: str
    declared: Signature
    body: Predictor | Program
    # Outermost first.
    strategies: tuple[AnyStrategy, ...] = ()
    # By path below this step: "" is its own, "/multihop/hop2" an inner one's.
    states: Mapping[str, StepState] = field(default_factory=dict)
    # A program that is a method, and has no instance yet.
    needs_self: bool = False

    def __post_init__(self) -> None:
        if not self.name or "/" in self.name:
            raise DefinitionError(f"A step's name must be text without '/', not {self.name!r}.")
        is_program = isinstance(self.body, Program)
        stacking.check_stack(self.name, self.declared, self.strategies, is_program=is_program)
        parameters = list(self.declared.parameters.parameters.values())
        visible = parameters[1:] if self.search else parameters
        # What help() and inspect.signature() show.
        self.__dict__.update(
            __name__=self.name,
            __doc__=self.declared.doc,
            __signature__=inspect.Signature(visible, return_annotation=self.declared.output),
        )

    # Calling

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._run(args, kwargs, inherited_listener()).value

    def run(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """The value with its rationale, votes, passages, usage and trace."""
        return self._run(args, kwargs)

    def _run(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], listener: Listener | None = None
    ) -> Run[R]:
        """Every way to call a step ends here."""
        if self.needs_self and args:
            return self._bound(args[0])._run(args[1:], kwargs, listener)
        inputs, scope = self.arguments(args, kwargs), current()
        if isinstance(self.body, Predictor):
            inputs = self.declared.with_secrets_wrapped(inputs)
        if scope.called is not None:
            scope.called[self] = None
        path = f"{scope.path}/{self.name}" if scope.path else self.name
        # An outer program was compiled later than the steps inside it, so its states win.
        states = {**{path + below: own for below, own in self.states.items()}, **scope.states}
        layers = Layers.of(with_state(self, states.get(path), path), path)
        trace = layers.new_trace(inputs)
        inner = {"states": states, "blocked_loops": blocked_loops()}
        try:
            with tracing(trace, called=None, listener=None, **inner):
                return Run(layers.run(trace, inputs, listener), trace)
        except Exception as error:
            if (own := _with_trace(error, trace)) is error:
                raise
            raise own from error

    async def acall(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call without blocking the event loop. Cancelling the task cancels its requests."""
        listener = inherited_listener()
        return (await on_thread(partial(self._run, args, kwargs, listener))).value

    async def arun(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """As `run`, without blocking the event loop."""
        return await on_thread(partial(self._run, args, kwargs))

    def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Stream[str, R]:
        """The answer's text as it comes, for `for` or `async for`. Other values come once."""
        return stream.text_pieces(partial(self._run, args, kwargs))

    def astream(self, /, *args: P.args, **kwargs: P.kwargs) -> Stream[str, R]:
        """The same as `stream`."""
        return self.stream(*args, **kwargs)

    def partials(self, /, *args: P.args, **kwargs: P.kwargs) -> Stream[R, R]:
        """The result as it fills in. Only the last one is whole, and validated."""
        return stream.partial_values(partial(self._run, args, kwargs))

    def watch(self, on_text: Callable[[str], None], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """As `run`, while `on_text` is given the whole text so far, each time that it grows."""
        return self._run(args, kwargs, Listener(on_text=on_text))

    def prompt(self, /, *args: P.args, **kwargs: P.kwargs) -> Prompt:
        """The first prompt that this call would send. Searches run; nothing is generated."""
        try:
            with within(previewing=True, trace=None):
                self._run(args, kwargs)
        except Preview as preview:
            return preview.prompt
        raise DefinitionError(f"'{self.name}' called no model step, so it has no prompt.")

    @overload
    def map(
        self,
        rows: mapping.Rows,
        *,
        concurrency: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def map(
        self, rows: mapping.Rows, *, concurrency: int | None = None, return_exceptions: bool
    ) -> list[R | Exception]: ...
    def map(
        self, rows: mapping.Rows, *, concurrency: int | None = None, return_exceptions: bool = False
    ) -> list[Any]:
        """A value for each row, in order: dicts of arguments, a DataFrame, or plain values.

        If some rows fail, the rest still run. The first failure is then raised, and its `results`
        holds each row's value or error. With `return_exceptions`, that list is returned.
        """
        return mapping.map_rows(self, rows, concurrency, return_exceptions)

    @overload
    async def amap(
        self,
        rows: mapping.Rows,
        *,
        concurrency: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    async def amap(
        self, rows: mapping.Rows, *, concurrency: int | None = None, return_exceptions: bool
    ) -> list[R | Exception]: ...
    async def amap(
        self, rows: mapping.Rows, *, concurrency: int | None = None, return_exceptions: bool = False
    ) -> list[Any]:
        """As `map`, without blocking the event loop."""
        return await on_thread(lambda: mapping.map_rows(self, rows, concurrency, return_exceptions))

    def arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name. Raises TypeError as a plain function would."""
        try:
            return dict(self.__dict__["__signature__"].bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}{inspect.signature(self)}: {error}") from None

    # Changing

    def with_strategy(self, strategy: AnyStrategy) -> Self:
        """The step with one more strategy on top. Decorating a step calls this."""
        if (pool := pool_of(strategy)) is not None and isinstance(self.body, Predictor):
            try:
                typed: dict[str, Any] = {"examples": tuple(map(self.body.form.conform, pool))}
            except DefinitionError as error:
                raise DefinitionError(f"{strategy.name} on '{self.name}': {error}") from error
            strategy = replace(strategy, **typed)
        return replace(self, strategies=(strategy, *self.strategies))

    def named(self, name: str) -> Self:
        """The same step under another name, and so with demonstrations of its own."""
        return replace(self, name=name)

    # Saving

    def save(self, path: PathLike) -> None:
        """Write the wording and demonstrations of this step and those inside it, as JSON."""
        saved.write(path, saved.contents_of(self))

    def load(self, source: PathLike | Step[..., Any]) -> Self:
        """A new step with the wording and demonstrations of a saved file, or of another step."""
        found = saved.contents_of(source) if isinstance(source, Step) else saved.read(source)
        if found.name != self.name:
            raise DataError(
                f"{source} holds the program '{found.name}', and this is '{self.name}'."
            )
        loaded = replace(self, states=found.states)
        saved.check_paths(loaded, found, str(source))
        return loaded

    def learned(self) -> dict[str, StepState]:
        """The state of each model step in this one, by its path below this one."""
        return {**self.states, **{path: state_of(s) for path, s in self.model_steps().items()}}

    def model_steps(self) -> dict[str, Step[..., Any]]:
        """Those of `walk` that a model implements."""
        found: dict[str, Step[..., Any]] = {}
        for path, step in self.walk():
            if isinstance(step.body, Predictor) and found.setdefault(path, step) is not step:
                state_of(found[path]).check_same(state_of(step), self.name + path)
        return found

    def walk(self) -> Iterator[tuple[str, Step[..., Any]]]:
        """This step and the known ones inside it, with their states applied, by path below it."""

        def visit(
            step: Step[..., Any], path: str, over: Mapping[str, StepState], callers: list[Signature]
        ) -> Iterator[tuple[str, Step[..., Any]]]:
            states = {**{path + below: own for below, own in step.states.items()}, **over}
            yield path, (step := with_state(step, states.get(path), self.name + path))
            inside = [(f"{path}/{s.name}", s.inner_steps()) for s in step.strategies]
            inside += [(path, step.body.inner_steps)] if isinstance(step.body, Program) else []
            callers = [*callers, step.declared]
            for place, inner_steps in inside:
                for inner in inner_steps:
                    if all(inner.declared is not caller for caller in callers):  # Recursion.
                        yield from visit(inner, f"{place}/{inner.name}", states, callers)

        return visit(self, "", {}, [])

    # Looking at it

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """What a caller passes: those of the function, less any that a search fills."""
        return inspect.signature(self).parameters

    @property
    def predictor(self) -> Predictor:
        if not isinstance(self.body, Predictor):
            raise DefinitionError(f"'{self.name}' is a program, and this needs an @icl.step.")
        return self.body

    @cached_property
    def search(self) -> BaseSearch | None:
        return next((each for each in self.strategies if isinstance(each, BaseSearch)), None)

    @cached_property
    def filter_names(self) -> list[str]:
        """The parameters that its search names in `where=`."""
        return as_names(self.search.where) if self.search else []

    @cached_property
    def keyed(self) -> dict[str, AnyStrategy]:
        return stacking.by_key(self.strategies)

    @cached_property
    def editors(self) -> tuple[AnyStrategy, ...]:
        return stacking.editors(self.strategies)

    @cached_property
    def wrappers(self) -> tuple[AnyStrategy, ...]:
        return stacking.wrappers(self.strategies)

    def __repr__(self) -> str:
        return f"<Step {self.name}{inspect.signature(self)}>"

    # As a method

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Step[Concatenate[Owner, Q], R], instance: Owner, owner: type, /
    ) -> Step[Q, R]: ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self._bound(instance) if self.needs_self and instance is not None else self

    def _bound(self, instance: object) -> Step[..., R]:
        if isinstance(self.body, Predictor):
            return self._without_self
        # Each instance may call steps of its own, so none sees those that another has called.
        method = Program(types.MethodType(self.body.function, instance), self.body.steps)
        return replace(self, body=method, needs_self=False)

    @cached_property
    def _without_self(self) -> Step[..., R]:
        return replace(self, needs_self=False)


def step_of(given: Step[P, R]) -> Step[P, R]:
    """An object whose `__call__` is a step, as an Assistant's is, stands for that step."""
    call = getattr(given, "__call__", None)  # noqa: B004 (the value is wanted)
    return call if isinstance(call, Step) else given


def _with_trace(error: Exception, trace: Trace) -> Exception:
    """Calls that wait for one server share its error, and each must see only its own trace."""
    known = vars(error).get("trace")
    if isinstance(error, LMError) and known and all(known is not own for own in trace.walk()):
        error = copy.copy(error)
    if known is None or isinstance(known, Trace):
        vars(error)["trace"] = trace
    return error
