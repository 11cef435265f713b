"""Runs a stack of wrappers down to its model step or program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from promptflow_icl.core.asking import Asking
from promptflow_icl.core.draft import On, text_of
from promptflow_icl.core.predictor import Predictor
from promptflow_icl.core.scope import current, spread, tracing, within
from promptflow_icl.core.threads import each
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import DefinitionError, ParseError

MAX_SAMPLES = 1024
_SAMPLING_TEMPERATURE = 0.7


@dataclass(frozen=True)
class Wrapper:
    name: str
    around: Callable[[Call], Any]
    # The parameter that a search fills, and so takes out of the signature.
    fills: str | None = None
    # The steps that it calls, so that they are saved and loaded with the one that it wraps.
    steps: tuple[Any, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    """One of several results for the same inputs."""

    value: Any
    rationale: str | None
    trace: Trace


@dataclass(frozen=True)
class Stack:
    """A body and the wrappers around it, outermost first, at one place in a program."""

    path: str
    body: Predictor | Callable[..., Any]
    wrappers: tuple[Wrapper, ...]

    def run(
        self, trace: Trace, inputs: Mapping[str, Any], on_text: Callable[[str], None] | None = None
    ) -> Any:
        """Run in the current trace, which is `trace`."""
        if self.wrappers:
            outer, *inner = self.wrappers
            with tracing(Trace(f"{self.path}/{outer.name}", "strategy", inputs)) as own:
                below = Stack(self.path, self.body, tuple(inner))
                # Only a search is sure to pass its step's text on unchanged.
                call = Call(inputs, own, below, on_text if outer.fills else None)
                trace.value = own.value = outer.around(call)
        elif isinstance(self.body, Predictor):
            reading = Asking(self.body, inputs, trace).ask(1, on_text)[0]
            trace.value, trace.rationale = reading.value, reading.rationale
        else:
            bound = inspect.BoundArguments(inspect.signature(self.body), dict(inputs))
            with within(on_text=on_text):
                trace.value = self.body(*bound.args, **bound.kwargs)
        return trace.value

    @property
    def is_bare_request(self) -> bool:
        return isinstance(self.body, Predictor) and not self.wrappers

    def new_trace(self, inputs: Mapping[str, Any]) -> Trace:
        return Trace(self.path, "model" if self.is_bare_request else "program", inputs)


class Call:
    """What a wrapper is given: the caller's arguments, and ways to run the step beneath it."""

    def __init__(
        self,
        inputs: Mapping[str, Any],
        trace: Trace,
        below: Stack,
        on_text: Callable[[str], None] | None,
    ) -> None:
        self.inputs = inputs
        self.trace = trace
        self._below = below
        self._on_text = on_text
        self._drawn = 0
        self._samples: list[Sample] = []

    def text(self, on: On = None) -> str:
        """The arguments named in `on`, or else all the text arguments, as one query."""
        return text_of(self.inputs, on)

    def proceed(self, **changed: Any) -> Any:
        """Run the step once, with any arguments changed, and give its value."""
        inputs = {**self.inputs, **changed}
        with tracing(self._below.new_trace(inputs)) as trace:
            return self._below.run(trace, inputs, self._on_text)

    def sample(self, n: int, temperature: float | None = None) -> list[Sample]:
        """Draw n new samples, and give those that could be read. Raises if none could.

        A bare model step gets one request. Anything else is run n times.
        """
        if temperature is not None and not temperature > 0:
            raise DefinitionError("Samples need a temperature above 0, or they are all the same.")
        body, first = self._below.body, self._drawn
        self._drawn += n
        own = body.temperature if isinstance(body, Predictor) else None
        with within(temperature=temperature or own or _SAMPLING_TEMPERATURE):
            if self._below.is_bare_request:
                samples = self._one_request(first, n)
            else:
                outcomes = each(self._one_run, list(range(first, first + n)))
                samples = [outcome for outcome in outcomes if isinstance(outcome, Sample)]
                if not samples and isinstance(outcomes[0], ParseError):
                    raise outcomes[0]
        self._samples += samples
        return samples

    def choose(self, winner: Sample) -> Any:
        """Give the winner's value. Only its rationale, passages and steps count from here on."""
        for sample in self._samples:
            sample.trace.discarded = sample.trace is not winner.trace
        winner.trace.value, winner.trace.rationale = winner.value, winner.rationale
        return winner.value

    def _one_request(self, first: int, n: int) -> list[Sample]:
        assert isinstance(self._below.body, Predictor)
        seed = spread(current().seed or 0, first)
        with tracing(self._below.new_trace(self.inputs), seed=seed) as trace:
            readings = Asking(self._below.body, self.inputs, trace).ask(n)
        trace.value, trace.rationale = readings[0].value, readings[0].rationale
        return [Sample(reading.value, reading.rationale, trace) for reading in readings]

    def _one_run(self, number: int) -> Sample | ParseError:
        seed = spread(current().seed or 0, number)
        try:
            with tracing(self._below.new_trace(self.inputs), seed=seed) as trace:
                self._below.run(trace, self.inputs)
        except ParseError as error:
            trace.discarded = True
            return error
        return Sample(trace.value, trace.last_step.rationale, trace)
