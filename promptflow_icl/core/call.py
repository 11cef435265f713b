"""One call's way down a step's strategies, to its model or its program."""

from __future__ import annotations

import inspect
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from promptflow_icl.checks import refuse_unknown
from promptflow_icl.core import likelihood, retrieval
from promptflow_icl.core.awaiting import resolved
from promptflow_icl.core.body import Predictor, Program
from promptflow_icl.core.draft import Draft, Names, as_names, build_draft, text_of
from promptflow_icl.core.model_call import ModelCall
from promptflow_icl.core.scope import Listener, current, derived_seed, model_for, tracing, within
from promptflow_icl.core.strategy import AnyStrategy, BaseSearch
from promptflow_icl.core.threads import each
from promptflow_icl.core.trace import Run, Trace
from promptflow_icl.errors import DefinitionError, ParseError
from promptflow_icl.types import LM, AsyncRetriever, Passage, Retriever, ToolCall

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step

MAX_SAMPLES = 1024
_SAMPLING_TEMPERATURE = 0.7


@dataclass(frozen=True)
class Sample:
    """One result for a call's inputs. If the model asked for tools instead, it has no value."""

    value: Any
    rationale: str | None
    trace: Trace
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Layers:
    """The strategies that a call has yet to pass, outermost first, and the step beneath them."""

    step: Step[..., Any]
    path: str
    remaining: tuple[AnyStrategy, ...]

    @classmethod
    def of(cls, step: Step[..., Any], path: str) -> Layers:
        return cls(step, path, step.wrappers)

    def run(self, trace: Trace, inputs: Mapping[str, Any], listener: Listener | None) -> Any:
        """Run as `trace`, the step's own node. Strategies, if it has any, get nodes below it."""
        if self.remaining:
            return trace.finish(self.descend(inputs, listener))
        return self._run_body(trace, inputs, listener)

    def descend(
        self, inputs: Mapping[str, Any], listener: Listener | None = None, node: Trace | None = None
    ) -> Any:
        """Run the next strategy, or else the body, as a new node of the trace."""
        trace = node or self.next_trace(inputs)
        if not self.remaining:
            with tracing(trace):
                return self._run_body(trace, inputs, listener)
        strategy, below = self.remaining[0], replace(self, remaining=self.remaining[1:])
        filters = {}
        if isinstance(strategy, BaseSearch):
            trace.where = {**current().where, **self.filters(inputs)}
            filters = {"where": trace.where}
        else:
            listener = None  # Only a search is sure to pass its step's value on unchanged.
        with tracing(trace, **filters):
            call = Call(below, inputs, trace, listener)
            return call.finish(resolved(strategy.around(call)))

    def _run_body(self, trace: Trace, inputs: Mapping[str, Any], listener: Listener | None) -> Any:
        if isinstance(self.step.body, Program):
            return trace.finish(self._run_program(self.step.body, inputs, listener))
        model_call = ModelCall(self.step, build_draft(self.step, inputs), trace)
        [reading] = model_call.sample(1, listener)
        return trace.finish(reading.value, reading.rationale)

    def _run_program(
        self, program: Program, inputs: Mapping[str, Any], listener: Listener | None
    ) -> Any:
        bound = inspect.BoundArguments(inspect.signature(program.function), dict(inputs))
        called: dict[Step[..., Any], None] = {}
        listener = listener and listener._replace(program=program.function)
        try:
            with within(path=self.path, listener=listener, called=called):
                value = resolved(program.function(*bound.args, **bound.kwargs))
        finally:
            program.remember(called)
        if program.steps is None and current().states:
            self._warn_of_unused_states(set(program.called))
        return value

    def _warn_of_unused_states(self, called: set[str]) -> None:
        """Unless a program declares its steps, only a run can show that one was renamed."""
        below = (p.removeprefix(f"{self.path}/") for p in current().states)
        saved = {p.partition("/")[0] for p in below} - {self.path.partition("/")[0]}
        saved -= {strategy.name for strategy in self.step.strategies}
        if (unknown := called - saved) and (unused := saved - called):
            warnings.warn(
                f"'{self.path}' called '{min(unknown)}', which has no saved state, and not "
                f"'{min(unused)}', which has. If it was renamed, give it name='{min(unused)}'.",
                stacklevel=1,
            )

    def new_trace(self, inputs: Mapping[str, Any]) -> Trace:
        return Trace(self.path, "model" if self.is_one_request else "program", inputs)

    def next_trace(self, inputs: Mapping[str, Any]) -> Trace:
        if self.remaining:
            return Trace(f"{self.path}/{self.remaining[0].name}", "strategy", inputs)
        return self.body_trace(inputs)

    def body_trace(self, inputs: Mapping[str, Any]) -> Trace:
        if isinstance(self.step.body, Predictor):
            return Trace(f"{self.path}/model", "model", inputs, step=self.path)
        return Trace(f"{self.path}/program", "program", inputs, step=self.path)

    def filters(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that the step's search names in `where=`."""
        given = {**self.step.declared.defaults, **inputs}
        return {name: given[name] for name in self.step.filter_names}

    @property
    def is_one_request(self) -> bool:
        return isinstance(self.step.body, Predictor) and not self.remaining


class Call:
    """What a strategy's `around` is given: the arguments, and ways to run what is beneath it."""

    def __init__(
        self, below: Layers, inputs: Mapping[str, Any], trace: Trace, listener: Listener | None
    ) -> None:
        self.step, self.inputs, self.trace = below.step, inputs, trace
        self._below, self._listener = below, listener
        self._drawn = 0
        # All that the step has given so far, by `proceed`, `sample` or `ask`.
        self._samples: list[Sample] = []
        self._winner: Sample | None = None
        self._scored: Trace | None = None

    def proceed(self, **changed: Any) -> Any:
        """Run the step once, with any arguments changed, and give its value."""
        refuse_unknown(changed, list(self.step.declared.types), "argument of proceed():")
        trace = self._below.next_trace(inputs := {**self.inputs, **changed})
        value = self._below.descend(inputs, self._listener, trace)
        self._samples.append(Sample(value, trace.rationale, trace))
        return value

    def discard(self) -> None:
        """What the step has given so far was wrong: `bootstrap` must not learn from it."""
        self._winner = None
        for sample in self._samples:
            sample.trace.discarded = True

    # Searching

    def text(self, on: Names = None) -> str:
        """The arguments named in `on`, or else all the text arguments, as one query."""
        filters = self._below.filters(self.inputs)
        given = {**self.step.declared.defaults, **self.inputs} if on else self.inputs
        return text_of({name: value for name, value in given.items() if name not in filters}, on)

    def search(
        self, index: Retriever | AsyncRetriever, query: str, k: int, *, chains: bool = False
    ) -> list[Passage]:
        """One search, filtered by `where=` and traced. `chains` are used if the index has them."""
        self.trace.queries.append(query)
        return retrieval.search(index, query, k, self._below.filters(self.inputs), chains)

    def check_filtered(self, passages: Sequence[Passage]) -> None:
        """Refuse passages that did not come through `search`, and so past the filter."""
        texts_by_id: dict[str, set[str]] = defaultdict(set)
        for trace in self.trace.children:
            for found in trace.ranked if trace.kind == "search" else ():
                texts_by_id[found.id].add(found.text)
        if not all(any(p.text in text for text in texts_by_id[p.id]) for p in passages):
            raise DefinitionError(
                f"'{self.trace.name}' has where=, so its passages must come from call.search(). "
                "It may shorten their text, and no more."
            )

    # Sampling

    def sample(self, n: int, temperature: float | None = None) -> list[Sample]:
        """Draw n new samples, and give those that could be read. Raises if none could.

        A bare model step gets one request. Anything else is run n times.
        """
        if temperature is not None and not temperature > 0:
            raise DefinitionError("Samples need a temperature above 0, or they are all the same.")
        first, self._drawn = self._drawn, self._drawn + n
        own = self.step.body.temperature if isinstance(self.step.body, Predictor) else None
        with within(
            temperature=temperature or current().temperature or own or _SAMPLING_TEMPERATURE
        ):
            if self._below.is_one_request:
                with within(seed=derived_seed(current().seed or 0, first)):
                    samples = self._request(self.draft, n)
            else:
                outcomes = each(self._one_run, list(range(first, first + n)))
                samples = [outcome for outcome in outcomes if isinstance(outcome, Sample)]
                if not samples and isinstance(outcomes[0], ParseError):
                    raise outcomes[0]
        self._samples += samples
        return samples

    def choose(self, winner: Sample) -> Any:
        """Give the winner's value. Only its rationale, passages and steps count from here on."""
        self._winner = winner
        for sample in self._samples:
            sample.trace.discarded = sample.trace is not winner.trace
        if sum(sample.trace is winner.trace for sample in self._samples) > 1:  # One request.
            winner.trace.finish(winner.value, winner.rationale)
        return winner.value

    def _one_run(self, number: int) -> Sample | ParseError:
        trace = Trace(f"{self.trace.name}/sample{number + 1}", "strategy", self.inputs)
        try:
            with tracing(trace, seed=derived_seed(current().seed or 0, number)):
                value = trace.finish(self._below.descend(self.inputs))
        except ParseError as error:
            trace.discarded = True
            return error
        return Sample(value, trace.last_step.rationale, trace)

    # Going to the model directly

    @cached_property
    def draft(self) -> Draft:
        """The step's request for these arguments, after every strategy's `edit`."""
        return build_draft(self.step, self.inputs)

    @property
    def is_preview(self) -> bool:
        """Whether the caller only wants to see the first prompt."""
        return current().previewing

    @property
    def lm(self) -> LM:
        """The model that the step runs on."""
        return model_for(self.step.predictor.lm)

    def ask(self, draft: Draft) -> Sample:
        """Send one request, such as `call.draft` with tools. It replaces any earlier one."""
        self._refuse_above_search()
        self._samples += self._request(draft, 1)
        self.choose(self._samples[-1])
        return self._samples[-1]

    def _request(self, draft: Draft, n: int) -> list[Sample]:
        with tracing(self._below.body_trace(self.inputs)) as trace:
            readings = ModelCall(self.step, draft, trace).sample(n)
        trace.finish(readings[0].value, readings[0].rationale)
        return [Sample(one.value, one.rationale, trace, one.tool_calls) for one in readings]

    def score(
        self,
        candidates: Sequence[Any],
        *,
        method: likelihood.Method = "direct",
        normalize: likelihood.Normalisation = "none",
        hide: Names = None,
    ) -> list[float]:
        """The log-likelihood of each candidate as the step's result. `hide` leaves inputs out."""
        self._refuse_above_search()
        if self._scored:
            self._scored.discarded = True
        with tracing(self._below.body_trace(self.inputs)) as self._scored:
            model_call = ModelCall(self.step, self.draft, self._scored)
            return likelihood.score(model_call, list(candidates), method, normalize, as_names(hide))

    def _refuse_above_search(self) -> None:
        if search := next((s for s in self._below.remaining if isinstance(s, BaseSearch)), None):
            raise DefinitionError(
                f"'{self.trace.name}' goes straight to the model, so it goes below {search.name}."
            )

    def finish(self, value: Any) -> Any:
        """Record what the strategy gave. If it scored candidates, that is the model's choice."""
        if self._scored:
            self._scored.finish(value)
        # A strategy that returns one of the step's results has chosen it, even without `choose`.
        kept = [sample for sample in self._samples if not sample.trace.discarded]
        if not self._winner and (same := [each for each in kept if each.value is value]):
            self.choose(same[0])
        # Steps that ran after the winner, such as a critic, must not hide its rationale and votes.
        winner = self._winner
        if winner and winner.value is value and self.trace.children[-1] is not winner.trace:
            run = Run(value, winner.trace)
            self.trace.rationale = self.trace.rationale or run.rationale
            self.trace.votes = self.trace.votes or run.votes
        return self.trace.finish(value, self.trace.rationale)
