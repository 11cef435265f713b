"""A typed function that a model, a program or a stack of strategies implements."""

from __future__ import annotations

import dataclasses
import inspect
import types
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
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
from promptflow_icl.core.tunable import Origin, retuned
from promptflow_icl.errors import FATAL, Cancelled, DataError, DefinitionError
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
    # How its strategies were made, by their names.
    origins: Mapping[str, Origin] = field(default_factory=dict)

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

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """What a caller passes: those of the function, less any that a search fills."""
        return inspect.signature(self).parameters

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

    def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Generator[str, None, None]:
        """The answer's text as it comes, or what a program `say`s. Any other comes once, whole."""
        return stream(lambda on_text: self.watch(on_text, *args, **kwargs))

    def watch(self, on_text: Callable[[str], None], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """As `run`, while `on_text` is given the whole text so far, each time that it grows."""
        has_text = self.declared.output is str or not isinstance(self.body, Predictor)
        return self._run(args, kwargs, on_text if has_text else None)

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
            if not isinstance(row, Mapping):
                raise TypeError(f"map takes a dict of arguments for each row, not {row!r:.60}.")
            self.arguments((), row)
        results: list[Any] = [Cancelled("The run stopped before this row.")] * len(rows)
        failures: dict[int, Exception] = {}
        outcomes = as_finished(lambda row: self._run((), row).value, rows, concurrency)
        show = current().trace is None
        with closing(outcomes), progress(self.name, len(rows), show=show) as advance:
            for position, outcome in outcomes:
                try:
                    results[position] = outcome.result()
                except Exception as error:
                    results[position] = failures[position] = error
                    if isinstance(error, FATAL):
                        break
                advance(1)
        if failures:
            first = failures[min(failures)]
            vars(first)["results"] = results
            first.add_note(f"In row {min(failures)} of map(); the others are in `error.results`.")
            raise first
        return results

    def save(self, path: PathLike) -> None:
        """Write the wording and demonstrations of this step and those inside it, as JSON."""
        found = self.parts()
        saved.write(path, self.name, self.learned(), traced_only=self.lessons.keys() - found.keys())

    def load(self, source: PathLike | Step[..., Any]) -> Self:
        """A new step with the wording and demonstrations of a saved file, or of another step."""
        if isinstance(source, Step):
            name, lessons = source.name, source.learned()
            traced_only = set(source.lessons.keys() - source.parts().keys())
        else:
            name, lessons, traced_only = saved.read(source)
        if name != self.name:
            raise DataError(f"{source} holds the program '{name}', and this is '{self.name}'.")
        loaded = dataclasses.replace(self, lessons=lessons)
        found = loaded.parts()
        for path in lessons:
            if path not in found and path not in traced_only:
                steps = ", ".join(name + known for known in found) or "none"
                raise DataError(
                    f"{source} holds the step '{name}{path}', which has no place in this "
                    f"program. Its steps are: {steps}."
                )
        return loaded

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
                parts.setdefault(path, part).check_same(part, self.name + path)
        return parts

    def walk(
        self, over: Mapping[str, Lesson] | None = None, callers: tuple[Signature, ...] = ()
    ) -> Iterator[tuple[str, Step[..., Any], Lesson | None]]:
        """This step and those that its code names, each with its path and the lesson over it."""
        lessons, callers = {**self.lessons, **(over or {})}, (*callers, self.declared)
        own = self._retuned(lessons.get(""))
        yield "", own, lessons.get("")
        inner: list[tuple[str, Step[..., Any]]] = [
            (f"/{wrapper.name}", step) for wrapper in own.wrappers for step in wrapper.steps
        ]
        if not isinstance(own.body, Predictor):
            for found, owner in referenced(own.body, Step):
                inner.append(("", found._bound(owner) if found.awaits_self and owner else found))
        for place, step in inner:
            if all(step.declared is not caller for caller in callers):
                top = f"{place}/{step.name}"
                below = {
                    p[len(top) :]: x for p, x in lessons.items() if f"{p}/".startswith(f"{top}/")
                }
                for path, part, lesson in step.walk(below, callers):
                    yield top + path, part, lesson

    def _retuned(self, lesson: Lesson | None) -> Step[..., R]:
        if not (lesson and lesson.settings and isinstance(self.body, Predictor)):
            return self
        wrappers, step = lesson.retuned.get(self.body, (None, self))
        if wrappers is not self.wrappers:
            try:
                step = retuned(dataclasses.replace(self, lessons={}), lesson.settings)
            except DefinitionError as error:
                raise DataError(f"The saved settings do not fit '{self.name}': {error}") from error
            lesson.retuned[self.body] = self.wrappers, step
        assert isinstance(step, Step)
        return step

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
        own = self._retuned(lessons.get(path))
        stack = Stack(path, own.body, own.wrappers)
        with tracing(stack.new_trace(inputs), lessons=lessons) as trace:
            return Run(stack.run(trace, inputs, on_text), trace)
