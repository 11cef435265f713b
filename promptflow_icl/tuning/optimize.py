"""Searches for a better version of a program, and says honestly how much better it is."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.scope import as_lm, using
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.display import ShownAsText
from promptflow_icl.errors import DataError, DefinitionError, MissingExtra
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.folder import claimed
from promptflow_icl.evaluation.metrics import Metric, exact_match
from promptflow_icl.evaluation.scores import Score, difference, summarise
from promptflow_icl.evaluation.settings import describe, describe_function, describe_lm
from promptflow_icl.files import PathLike
from promptflow_icl.plain import digest
from promptflow_icl.progress import progress
from promptflow_icl.template.form import Form
from promptflow_icl.template.wording import Template
from promptflow_icl.tuning.proposals import Change, Proposals
from promptflow_icl.tuning.trials import Cost, Failing, OutOfBudget, Trial, Trials, identity, lead
from promptflow_icl.types import LM, Example

P = ParamSpec("P")
R = TypeVar("R")

_DEFAULT_SECONDS = 600
_LEAST_EXAMPLES, _HELD_OUT_SHARE, _MOST_HELD_OUT = 10, 0.3, 200
# In standard errors. Among many candidates some win by luck, so a bare lead is not enough.
_WINNING_LEAD, _LOSING_LEAD = 1.0, -1.0


@dataclass(frozen=True)
class Attempt:
    """One candidate: its validation score from 0 to 100, on the `n` examples that it got to."""

    change: str
    score: float
    n: int
    kept: bool


@dataclass(frozen=True)
class Optimized(ShownAsText, Generic[P, R]):
    """`before`, `after` and `gain` are on `n` examples that the search never saw."""

    program: Step[P, R]
    before: Score
    after: Score
    gain: Score
    n: int
    # How many of the test examples' calls failed, and so scored 0: before and after.
    failed: tuple[int, int]
    attempts: tuple[Attempt, ...]
    tokens: int
    seconds: float

    def __str__(self) -> str:
        kept = [attempt.change for attempt in self.attempts[1:] if attempt.kept]
        failed = " Failed calls, which score 0: {} before and {} after.".format(*self.failed)
        return (
            f"Changes tried: {len(self.attempts) - 1}, in {self.seconds:.0f} s and {self.tokens:,} "
            f"tokens. Kept: {'; '.join(kept) or 'none'}.\n"
            f"On {self.n} examples that the search never saw: {self.before} before, {self.after} "
            f"after, a gain of {self.gain:+}.{failed if any(self.failed) else ''}"
        )


def optimize(
    program: Step[P, R],
    train: Iterable[Example],
    metric: Metric = exact_match,
    *,
    seconds: float | None = None,
    tokens: int | None = None,
    test: Iterable[Example] | None = None,
    teacher: LM | str | None = None,
    templates: Sequence[Template | PathLike] = (),
    validation: int = 96,
    out: PathLike | None = None,
    seed: int = 0,
    concurrency: int = 32,
) -> Optimized[P, R]:
    """Try demonstrations, wording and settings one at a time, and keep each clear gain.

    The budget, ten minutes unless `seconds` or `tokens` is given, covers the final test too.
    Without `test`, a part of `train` is held out. In the folder `out`, a killed search resumes,
    and the result is saved as program.json.
    """
    program = step_of(program)
    check_count("validation", validation, least=2)
    if any(limit is not None and not limit > 0 for limit in (seconds, tokens)):
        raise DefinitionError("A budget must be above 0.")
    budget = Cost(tokens or math.inf, seconds or (math.inf if tokens else _DEFAULT_SECONDS))
    test = None if test is None else checked(program, test, metric)
    pool, held_out = _split(checked(program, train, metric), test, seed)
    wordings = [each if isinstance(each, Template) else Template.load(each) for each in templates]
    for wording in wordings:
        _check_fit(wording, program)
    folder = None if out is None else Path(out)
    with using(seed=seed), contextlib.ExitStack() as stack:
        if folder:
            settings = {
                "step": describe(program),
                "metric": describe_function(metric),
                "examples": digest([pool, held_out]),
                "search": [seed, validation, teacher and describe_lm(as_lm(teacher))],
                "templates": digest(wordings),
                "budget": [seconds, tokens],
            }
            # Until there is a result to overwrite, a rerun may have more to spend.
            free = () if (folder / "program.json").exists() else ("budget",)
            stack.enter_context(claimed(folder, "promptflow_icl search", settings, free))
        trials = Trials(metric, budget, folder and folder / "trials.jsonl", concurrency)
        proposals = Proposals(pool, pool[:validation], metric, trials, teacher, wordings, seed)
        result = _Search(trials, proposals, held_out).run(_without(program, held_out))
        if not any(attempt.kept for attempt in result.attempts[1:]):
            result = replace(result, program=program)
        if folder:
            result.program.save(folder / "program.json")
    return result


def _check_fit(wording: Template, program: Step[..., Any]) -> None:
    faults = []
    for part in (parts := program.model_steps().values()):
        try:
            Form(part.declared, wording)
        except DefinitionError as error:
            faults.append(error)
    if faults and len(faults) == len(parts):
        raise DefinitionError(f"A template fits no step of '{program.name}': {faults[0]}")


def _split(
    train: list[Example], test: list[Example] | None, seed: int
) -> tuple[list[Example], list[Example]]:
    """An example is never its own demonstration, so the one pool serves for validation too."""
    if len(train) < _LEAST_EXAMPLES:
        raise DataError(f"optimize needs {_LEAST_EXAMPLES} examples or more, and got {len(train)}.")
    random.Random(seed).shuffle(train)
    test = test or train[: min(round(_HELD_OUT_SHARE * len(train)), _MOST_HELD_OUT)]
    unseen = {digest(example.inputs) for example in test}
    pool = [example for example in train if digest(example.inputs) not in unseen]
    if len(pool) < 2:
        raise DataError("The training examples are all among the test examples. Give others.")
    return pool, test


def _without(program: Step[P, R], held_out: list[Example]) -> Step[P, R]:
    """The program's own demonstrations may include the examples that must stay unseen."""
    unseen = {digest(example.inputs) for example in held_out}

    def rest(demos: tuple[Example, ...]) -> tuple[Example, ...]:
        return tuple(
            d for d in demos if unseen.isdisjoint([digest(d.inputs), d.metadata.get("origin")])
        )

    states = {
        path: replace(
            own, pools={n: rest(p) for n, p in own.pools.items()}, traced=rest(own.traced)
        )
        for path, own in program.learned().items()
    }
    return replace(program, states=states)


class _Search:
    def __init__(self, trials: Trials, proposals: Proposals, held_out: list[Example]) -> None:
        self._trials, self._proposals, self._held_out = trials, proposals, held_out
        self._validation = proposals.validation
        self._attempts: list[Attempt] = []
        self._seen: set[str] = set()

    def run(self, program: Step[P, R]) -> Optimized[P, R]:
        changes = list(self._proposals.all(program))
        with progress("Optimizing", len(changes) + 2) as advance:
            try:
                best = start = self._score(program, "validation")
                before = self._score(program, "test")
            except OutOfBudget:
                raise DataError(
                    "The budget ran out before the program itself was scored. Raise it, or give "
                    "fewer test examples or a smaller validation=."
                ) from None
            if len(start.errors) == len(start.scores) and "ParseError" not in start.errors[0]:
                raise DataError(f"The program fails on every example. The first: {start.errors[0]}")
            self._attempts.append(Attempt("the start", 100 * start.mean, len(start.scores), True))
            self._seen.add(identity(program))
            advance(1)
            for description, change in changes:
                with contextlib.suppress(OutOfBudget):
                    self._trials.afford(self._reserve(best).plus(best.each, 8))
                    if set(best.scores) != {1}:
                        best = self._race(description, change, best)
                advance(1)
            after = before if best is start else self._score(best.program, "test", last=True)
        gain = difference([new - old for new, old in zip(after.scores, before.scores, strict=True)])
        spent = self._trials.spent
        return Optimized(
            replace(program, states=best.program.states),
            summarise(before.scores),
            summarise(after.scores),
            gain,
            len(self._held_out),
            (len(before.errors), len(after.errors)),
            tuple(self._attempts),
            round(spent.tokens),
            spent.seconds,
        )

    def _score(self, program: Step[..., Any], split: str, *, last: bool = False) -> Trial:
        """The last test has had its cost set aside, so it is not stopped."""
        examples = self._held_out if split == "test" else self._validation
        trial = Trial(program)
        for _ in self._trials.advance(trial, examples, split):
            if not last:
                self._trials.afford(Cost().plus(trial.each, len(examples) - len(trial.scores)))
        return trial

    def _reserve(self, trial: Trial) -> Cost:
        """What the final test of this candidate would cost, with a margin."""
        return Cost().plus(trial.each, 1.1 * len(self._held_out))

    def _race(self, description: str, change: Change, best: Trial) -> Trial:
        """The better of the two. A challenger leaves early if it trails or cannot be paid for."""
        try:
            challenger = Trial(change(best))
            if (name := identity(challenger.program)) in self._seen:
                return best
        except (DataError, DefinitionError):  # Such as ranking a step that reasons.
            return best
        self._seen.add(name)
        total = len(self._validation)
        # It may not run at all, as when the model cannot rank or there is no text for kNN.
        with contextlib.suppress(OutOfBudget, MissingExtra, DefinitionError, Failing):
            for _ in self._trials.advance(challenger, self._validation, "validation"):
                left = total - len(challenger.scores)
                for tested in (best, challenger):
                    self._trials.afford(self._reserve(tested).plus(challenger.each, left))
                # The bar rises as the race goes on: by halfway, it must be ahead.
                bar = _LOSING_LEAD if 2 * left > total else 0
                if len(challenger.scores) > 1 and lead(challenger, best) <= bar:
                    break
        n = len(challenger.scores)
        # The start has won nothing by luck, and demonstrations are likelier to help than not.
        first = not any(attempt.kept for attempt in self._attempts[1:])
        kept = n == total and lead(challenger, best) > (0 if first else _WINNING_LEAD)
        if n > 1:  # One example only told us what the candidate would cost.
            self._attempts.append(Attempt(description, 100 * challenger.mean, n, kept))
        return challenger if kept else best
