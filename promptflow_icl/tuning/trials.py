"""Scores candidates within a budget, and remembers the work so that a killed search resumes."""

import functools
import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from promptflow_icl.core.saved import as_json
from promptflow_icl.core.scope import metering
from promptflow_icl.core.step import Step
from promptflow_icl.errors import LMError
from promptflow_icl.evaluation.evaluate import evaluate
from promptflow_icl.evaluation.metrics import Metric
from promptflow_icl.plain import digest
from promptflow_icl.tuning.journal import Journal
from promptflow_icl.types import Example

_SLICE = 16


class OutOfBudget(Exception):
    """Ends a race, or the search. It never reaches the caller."""


class Failing(LMError):
    """The model fails on much of a slice, even when asked again."""


@dataclass(frozen=True)
class Cost:
    tokens: float = 0
    seconds: float = 0

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(self.tokens + other.tokens * times, self.seconds + other.seconds * times)


@dataclass
class Trial:
    """A candidate, with its score and prediction for each example that it has answered."""

    program: Step[..., Any]
    scores: list[float] = field(default_factory=list)
    predictions: list[Any] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    each: Cost = Cost()

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)


class Trials:
    """Work done before a kill is replayed with its cost, so a resumed search goes the same way."""

    def __init__(
        self, metric: Metric, budget: Cost, journal: Path | None, concurrency: int
    ) -> None:
        self._tokens, self._started = 0, time.perf_counter()
        self._metric, self._budget = metric, budget
        self._done, self._concurrency = Journal(journal), concurrency

    @property
    def spent(self) -> Cost:
        return Cost(self._tokens, time.perf_counter() - self._started)

    def afford(self, more: Cost) -> None:
        total = self.spent.plus(more)
        if total.tokens > self._budget.tokens or total.seconds > self._budget.seconds:
            raise OutOfBudget

    def once(self, key: Any, work: Callable[[], Any]) -> tuple[Any, Cost]:
        """The JSON data that `work` gives, and its cost, from the journal if it is there."""
        if (name := digest(key)) in self._done:
            self._started -= self._done[name][2]
        else:
            started = time.perf_counter()
            # A candidate that fails is only a bad candidate.
            with metering() as used, warnings.catch_warnings(action="ignore"):
                result = work()
            self._done.add(name, [result, used.total_tokens(), time.perf_counter() - started])
        result, *cost = self._done[name]
        self._tokens += cost[0]
        return result, Cost(*cost)

    def advance(self, trial: Trial, examples: Sequence[Example], split: str) -> Iterator[None]:
        """Score the examples a slice at a time, pausing before each."""
        name, size = identity(trial.program), max(_SLICE, self._concurrency // 2)
        # The first slice is one example, which pays for loading models and embedding pools.
        edges = sorted({0, 1, *range(size, len(examples), size), len(examples)})
        for start, stop in itertools.pairwise(edges):
            yield
            work = functools.partial(self._answers, trial.program, examples[start:stop])
            results, cost = self.once([name, split, start, stop], work)
            trial.scores += [score for score, _, _ in results]
            trial.predictions += [error or prediction for _, prediction, error in results]
            trial.errors += [error for _, _, error in results if error]
            trial.each = Cost().plus(cost, 1 / len(results)) if start else Cost(cost.tokens)

    def _answers(self, program: Step[..., Any], examples: Sequence[Example]) -> list[Any]:
        """A server's failure says nothing of the candidate, so it must not pass for a score."""
        results: dict[int, Any] = {}
        waiting = list(range(len(examples)))
        for _ in range(2):
            part = [examples[position] for position in waiting]
            run = evaluate(program, part, {"score": self._metric}, concurrency=self._concurrency)
            for at, record in zip(waiting, run.records, strict=True):
                results[at] = [record["scores"]["score"], record["prediction"], record.get("error")]
            waiting = [at for at in waiting if str(results[at][2]).startswith("LMError:")]
            if not waiting:
                break
        if len(waiting) > max(1, len(examples) // 4):
            raise Failing(
                f"The model keeps failing. With out=, a rerun resumes. {results[waiting[0]][2]}"
            )
        return list(results.values())


def identity(program: Step[..., Any]) -> str:
    return digest({path: as_json(state) for path, state in program.learned().items()})


def lead(challenger: Trial, best: Trial) -> float:
    """The challenger's mean gain on the examples that both have answered, in standard errors."""
    gains = [new - old for new, old in zip(challenger.scores, best.scores, strict=False)]
    mean = statistics.fmean(gains)
    error = statistics.stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    return mean / error if error else math.copysign(math.inf, mean) if mean else 0.0
