"""Scores candidates within a budget, and keeps the best."""

import contextlib
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from promptflow_icl.core.saved import as_json
from promptflow_icl.core.state import StepState, state_of
from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import each
from promptflow_icl.errors import DataError, DefinitionError, LMError, MissingExtra
from promptflow_icl.evaluation.metrics import Metric, checked_score
from promptflow_icl.plain import digest
from promptflow_icl.template.render import show
from promptflow_icl.tuning.bootstrap import unexpected_error
from promptflow_icl.tuning.runner import Cost, Outcome, Runner
from promptflow_icl.types import LM, Example

# The states in which a version of the program differs from the start, by their steps' paths.
Candidate: TypeAlias = Mapping[str, StepState]

_SLICE = 16
# In standard errors. Among many candidates some win by luck, so a bare lead is not enough.
_WINNING_LEAD, _LOSING_LEAD = 1.0, -1.0


class OutOfBudget(Exception):
    """Ends the work on one candidate. It never reaches the caller."""


class ServerFailing(LMError):
    """The model fails on much of a slice, even when asked again."""


@dataclass(frozen=True)
class Attempt:
    """One candidate: its validation score from 0 to 100, on the `n` examples that it got to."""

    change: str
    score: float
    n: int
    kept: bool


@dataclass
class Trial:
    """A candidate, with its score on each example that it has answered."""

    candidate: Candidate
    scores: list[float] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    cost_per_example: Cost = field(default_factory=Cost)


@dataclass
class Trials:
    """The state of a search. Steps are found as they run, since a change may open a new branch."""

    start: Step[..., Any]
    metric: Metric
    validation: Sequence[Example]
    test: Sequence[Example]
    runner: Runner
    budget: Cost
    concurrency: int
    on_attempt: Callable[[int], None]

    def __post_init__(self) -> None:
        self.best, self.attempts = Trial({}), list[Attempt]()
        # By path: each step as it first ran, and the paths of those that gave the program's result.
        self.steps: dict[str, Step[..., Any]] = {}
        self.answering: set[str] = set()
        self._without_test: dict[str, StepState] = {}
        self._test_inputs = set(map(inputs_key, self.test))
        self._test_origins = {digest(example.inputs) for example in self.test}
        self._raced: dict[str, Trial] = {}
        self._add_steps(self.start.model_steps())

    # Candidates

    def program(self, candidate: Candidate) -> Step[..., Any]:
        return replace(self.start, states={**self.start.states, **self._without_test, **candidate})

    def state(self, path: str) -> StepState:
        """A step's state in the best candidate so far."""
        changed = {**self._without_test, **self.best.candidate}
        return changed.get(path) or state_of(self.steps[path])

    def _add_steps(self, found: Mapping[str, Step[..., Any]]) -> bool:
        """Whether a new step had test examples among its own demonstrations. It loses them."""

        def unseen(demos: Sequence[Example]) -> tuple[Example, ...]:
            rest = (d for d in demos if d.metadata.get("origin") not in self._test_origins)
            return tuple(demo for demo in rest if inputs_key(demo) not in self._test_inputs)

        known = len(self._without_test)
        for path in [path for path in found if path not in self.steps]:
            self.steps[path], own = found[path], state_of(found[path])
            pools, traced = {n: unseen(pool) for n, pool in own.pools.items()}, unseen(own.traced)
            if (pools, traced) != (own.pools, own.traced):
                self._without_test[path] = replace(own, pools=pools, traced=traced)
        return len(self._without_test) > known

    # Running

    def run(
        self, candidate: Candidate, examples: Sequence[Example], teacher: LM | str | None = None
    ) -> list[Outcome]:
        """A server's failure says nothing of the candidate, so it must not pass for a score."""
        program = self.program(candidate)

        def with_retry(example: Example) -> Outcome:
            run = functools.partial(self.runner.run, program, self.metric, example, teacher)
            return run() if _server_failed(outcome := run()) else outcome

        outcomes = each(with_retry, list(examples), self.concurrency)
        if len(failed := list(filter(_server_failed, outcomes))) > max(1, len(examples) // 4):
            raise ServerFailing(
                f"The model keeps failing. With out=, a rerun resumes. {failed[0].error}"
            )
        traced: dict[str, Step[..., Any]] = {}
        for outcome in outcomes:
            for position, (path, call) in enumerate(calls := list(outcome.model_calls()), 1):
                traced.setdefault(path, call.source)
                if position == len(calls) or show(call.value) == show(outcome.trace.value):
                    self.answering.add(path)
        if self._add_steps(program.model_steps() | traced):
            return self.run(candidate, examples, teacher)
        return [_with_checked_score(outcome, self.metric) for outcome in outcomes]

    def score(self, candidate: Candidate, examples: Sequence[Example], *, prepaid: bool) -> Trial:
        """On all the examples. With `prepaid`, their cost was set aside, so it is not stopped."""
        trial = Trial(candidate)
        for left in self._in_slices(trial, examples):
            if not prepaid:
                self._check_budget(trial.cost_per_example * left)
        return trial

    def _in_slices(self, trial: Trial, examples: Sequence[Example]) -> Iterator[int]:
        """Score the examples, and before each slice give the number that are left."""
        size = max(_SLICE, self.concurrency // 2)
        edges = sorted({0, 1, *range(size, len(examples), size), len(examples)})
        for start, stop in itertools.pairwise(edges):
            yield len(examples) - start
            outcomes = self.run(trial.candidate, examples[start:stop])
            trial.scores += [float(outcome.score) for outcome in outcomes]
            trial.errors += [outcome.error for outcome in outcomes if outcome.error]
            cost = sum((outcome.cost for outcome in outcomes), Cost()) * (1 / len(outcomes))
            # The time of the first example is that of loading models and embedding pools.
            trial.cost_per_example = cost if start else Cost(cost.tokens)

    # The budget

    def afford(self, examples: int, trial: Trial | None = None) -> None:
        """Raise OutOfBudget unless this many runs, and then the final test, can be paid for."""
        cost = (trial or self.best).cost_per_example
        for tested in (cost, self.best.cost_per_example):
            self._check_budget(cost * examples + tested * (1.1 * len(self.test)))

    def _check_budget(self, more: Cost) -> None:
        total = self.runner.spent + more
        if total.tokens > self.budget.tokens or total.seconds > self.budget.seconds:
            raise OutOfBudget

    # Racing

    def begin(self) -> None:
        """Score the program as it was given."""
        self.best = self._raced[_identity({})] = self.score({}, self.validation, prepaid=False)
        self._record("the start", self.best, kept=True)

    @property
    def is_perfect(self) -> bool:
        return set(self.best.scores) == {1}

    def race(self, change: str, candidate: Candidate) -> Trial:
        """Keep the candidate if it beats the best. It stops once it trails, or costs too much."""
        if (name := _identity(candidate)) in self._raced:
            return self._raced[name]
        trial = self._raced[name] = Trial(candidate)
        total = len(self.validation)
        # It may not run at all, as when the step cannot be ranked or there is no text for kNN.
        with contextlib.suppress(
            OutOfBudget, DataError, DefinitionError, MissingExtra, ServerFailing
        ):
            self.program(candidate).model_steps()
            for left in self._in_slices(trial, self.validation):
                self.afford(left if trial.scores else 1, trial)
                # The bar rises as the race goes on: by halfway, it must be ahead.
                bar = _LOSING_LEAD if 2 * left > total else 0
                if len(trial.scores) > 1 and _lead(trial, self.best) <= bar:
                    break
        # The start has won nothing by luck, and the first changes are likelier to help than not.
        bar = _WINNING_LEAD if self.best.candidate else 0
        if kept := len(trial.scores) == total and _lead(trial, self.best) > bar:
            self.best = trial
        if len(trial.scores) > 1:  # One example only told what the candidate would cost.
            self._record(change, trial, kept=kept)
        return trial

    def _record(self, change: str, trial: Trial, *, kept: bool) -> None:
        score = 100 * statistics.fmean(trial.scores)
        self.attempts.append(Attempt(change, score, len(trial.scores), kept))
        self.on_attempt(1)


def inputs_key(example: Example) -> tuple[str, ...]:
    """The same for an example whose inputs a program hands on under other names."""
    return tuple(sorted(show(value, reveal=True) for value in example.inputs.values()))


def _server_failed(outcome: Outcome) -> bool:
    return isinstance(unexpected_error(outcome), LMError)


def _with_checked_score(outcome: Outcome, metric: Metric) -> Outcome:
    try:
        checked_score(getattr(metric, "__name__", "score"), outcome.score)
    except ValueError as error:
        return replace(outcome, score=0.0, error=error)
    return outcome


def _identity(candidate: Candidate) -> str:
    return digest({path: as_json(state) for path, state in candidate.items()})


def _lead(challenger: Trial, best: Trial) -> float:
    """The challenger's mean gain on the examples that both have answered, in standard errors."""
    gains = [new - old for new, old in zip(challenger.scores, best.scores, strict=False)]
    mean = statistics.fmean(gains)
    error = statistics.stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    return mean / error if error else math.copysign(math.inf, mean) if mean else 0.0
