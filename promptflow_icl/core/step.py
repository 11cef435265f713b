"""A typed function that a model, a program or a stack of strategies implements."""

from __future__ import annotations

import dataclasses
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from promptflow_icl.core import saved
from promptflow_icl.core.asking import Preview
from promptflow_icl.core.call import Stack, Wrapper
from promptflow_icl.core.discover import referenced
from promptflow_icl.core.lesson import Lesson
from promptflow_icl.core.predictor import Predictor
from promptflow_icl.core.scope import current, tracing, within
from promptflow_icl.core.stream import stream
from promptflow_icl.core.threads import DEFAULT_CONCURRENCY, as_finished, awaited
from promptflow_icl.core.trace import Run
from promptflow_icl.errors import DataError, DefinitionError, Error, LMUnavailable
from promptflow_icl.files import PathLike
from promptflow_icl.progress import progress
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
    body: Predictor | Callable[..., Any]
    # Outermost first.
    wrappers: tuple[Wrapper, ...] = ()
    # By path below this step: "" is its own, "/multihop/hop2" an inner one's.
    lessons: Mapping[str, Lesson] = field(default_factory=dict)
    awaits_self: bool = False

    def __post_init__(self) -> None:
        if not self.name or "/" in self.name:
            raise DefinitionError(f"A step's name must be text without '/', not {self.name!r}.")
        filled = {wrapper.fills for wrapper in self.wrappers}
        visible = [p for p in self.declared.parameters.parameters.values() if p.name not in filled]
        # What help() and inspect.signature() show.
        self.__dict__.update(
            __name__=self.name,
            __doc__=self.declared.doc,
            __signature__=inspect.Signature(visible, return_annotation=self.declared.output),
        )

    def __repr__(self) -> str:
        return f"<Step {self.name}{inspect.signature(self)}>"

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Step[Concatenate[Owner, Q], R], instance: Owner, owner: type, /
    ) -> Step[Q, R]: ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self._bound(instance) if self.awaits_self and instance is not None else self

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._run(args, kwargs).value

    def run(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """The value with its rationale, votes, passages, usage and trace."""
        return self._run(args, kwargs)

    async def acall(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call without blocking the event loop. Cancelling the task cancels its requests."""
        return await awaited(lambda: self._run(args, kwargs).value)

    def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[str]:
        """The answer's text as it comes. A voted, typed or programmed answer comes once, whole."""
        plain_text = self.declared.output is str
        return stream(lambda on_text: self._run(args, kwargs, on_text if plain_text else None))

    def prompt(self, /, *args: P.args, **kwargs: P.kwargs) -> Prompt:
        """The first prompt that this call would send. Searches run; nothing is generated."""
        try:
            with within(previewing=True, trace=None):
                self._run(args, kwargs)
        except Preview as preview:
            return preview.prompt
        raise DefinitionError(f"'{self.name}' called no model step, so it has no prompt.")

    def map(
        self, rows: Iterable[Mapping[str, Any]], *, concurrency: int = DEFAULT_CONCURRENCY
    ) -> list[R]:
        """A value for each dict of arguments, in order.

        If some rows fail, the rest still run. The first failure is then raised, and its `results`
        holds each row's value or error.
        """
        rows = list(rows)
        for row in rows:
            self.arguments((), row)
        results: list[Any] = [None] * len(rows)
        failures: dict[int, Error] = {}
        outcomes = as_finished(lambda row: self._run((), row).value, rows, concurrency)
        show = current().trace is None
        with closing(outcomes), progress(self.name, len(rows), show=show) as advance:
            for position, outcome in outcomes:
                try:
                    results[position] = outcome.result()
                except Error as error:
                    results[position] = failures[position] = error
                    if isinstance(error, LMUnavailable):
                        break
                advance(1)
        if failures:
            first = failures[min(failures)]
            first.results = results
            first.add_note(f"In row {min(failures)} of map(); the others are in `error.results`.")
            raise first
        return results

    def save(self, path: PathLike) -> None:
        """Write the wording and demonstrations of this step and those inside it, as JSON."""
        found = self.parts()
        saved.write(path, self.name, self.learned(), traced_only=self.lessons.keys() - found.keys())

    def load(self, source: PathLike | Step[..., Any]) -> Self:
        """A new step with the wording and demonstrations of a saved file, or of another step."""
        found = self.parts()
        if isinstance(source, Step):
            name, lessons = source.name, source.learned()
            traced_only = set(source.lessons.keys() - source.parts().keys())
        else:
            name, lessons, traced_only = saved.read(source)
        if name != self.name:
            raise DataError(f"{source} holds the program '{name}', and this is '{self.name}'.")
        for path, lesson in lessons.items():
            if path in found:
                found[path].taught(lesson, name + path)
            elif path not in traced_only:
                steps = ", ".join(name + known for known in found) or "none"
                raise DataError(
                    f"{source} holds the step '{name}{path}', which has no place in this "
                    f"program. Its steps are: {steps}."
                )
        return dataclasses.replace(self, lessons=lessons)

    def named(self, name: str) -> Self:
        """The same step under another name, and so with demonstrations of its own."""
        return dataclasses.replace(self, name=name)

    def learned(self) -> dict[str, Lesson]:
        """What each model step in this one knows, by its path below this one."""
        return {**self.lessons, **{path: part.lesson() for path, part in self.parts().items()}}

    def parts(self) -> dict[str, Predictor]:
        """The model steps that can be seen without a run, by their paths below this one."""
        parts: dict[str, Predictor] = {}
        for path, step, lesson in self.walk():
            if isinstance(step.body, Predictor):
                part = step.body.taught(lesson, self.name + path)
                if not parts.setdefault(path, part).knows_same(part):
                    raise DefinitionError(
                        f"Two different steps run as '{self.name}{path}'. "
                        "Tell them apart with @icl.step(name=...) or .named(...)."
                    )
        return parts

    def walk(
        self, callers: tuple[Step[..., Any], ...] = ()
    ) -> Iterator[tuple[str, Step[..., Any], Lesson | None]]:
        """This step and those that its code names, each with its path and the lesson over it."""
        yield "", self, self.lessons.get("")
        inner = [(f"/{wrapper.name}", step) for wrapper in self.wrappers for step in wrapper.steps]
        if not isinstance(self.body, Predictor):
            for step, owner in referenced(self.body, Step):
                inner.append(("", step._bound(owner) if step.awaits_self and owner else step))
        for place, step in inner:
            if all(step.declared is not caller.declared for caller in (*callers, self)):
                for below, part, lesson in step.walk((*callers, self)):
                    path = f"{place}/{step.name}{below}"
                    yield path, part, self.lessons.get(path, lesson)

    def arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name. Raises TypeError as a plain function would."""
        try:
            return dict(self.__dict__["__signature__"].bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}{inspect.signature(self)}: {error}") from None

    def _bound(self, instance: object) -> Step[..., R]:
        body = self.body
        body = body if isinstance(body, Predictor) else types.MethodType(body, instance)
        return dataclasses.replace(self, body=body, awaits_self=False)

    def _run(
        self,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        on_text: Callable[[str], None] | None = None,
    ) -> Run[R]:
        if self.awaits_self and args:
            return self._bound(args[0])._run(args[1:], kwargs, on_text)
        inputs, scope = self.arguments(args, kwargs), current()
        path = f"{scope.path}/{self.name}" if scope.path else self.name
        # An outer program was compiled later than the steps inside it, so its lessons win.
        lessons = {**{path + below: own for below, own in self.lessons.items()}, **scope.lessons}
        stack = Stack(path, self.body, self.wrappers)
        with tracing(stack.new_trace(inputs), lessons=lessons) as trace:
            return Run(stack.run(trace, inputs, on_text), trace)
