"""Searches for a better version of a program, and says honestly how much better it is."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.body import Predictor
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.demonstrate.pool import Examples
from promptflow_icl.display import ShownAsText
from promptflow_icl.errors import DataError, DefinitionError, ParseError
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.metrics import Metric, exact_match
from promptflow_icl.evaluation.scores import Score, difference, summarise
from promptflow_icl.files import PathLike
from promptflow_icl.progress import progress
from promptflow_icl.template.form import Form
from promptflow_icl.template.wording import Template
from promptflow_icl.tuning.folder import keeping_earlier, reply_log
from promptflow_icl.tuning.proposals import Proposals
from promptflow_icl.tuning.runner import Cost, Runner
from promptflow_icl.tuning.trials import Attempt, OutOfBudget, Trials, inputs_key
from promptflow_icl.types import LM, Example

P = ParamSpec("P")
R = TypeVar("R")

CONCURRENCY = 32
_FOLDER_KIND = "promptflow_icl search"
_DEFAULT_SECONDS = 600
_LEAST_EXAMPLES, _HELD_OUT_SHARE, _MOST_HELD_OUT = 10, 0.3, 200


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
    train: Examples,
    metric: Metric = exact_match,
    *,
    seconds: float | None = None,
    tokens: int | None = None,
    test: Examples | None = None,
    teacher: LM | str | None = None,
    templates: Sequence[Template | PathLike] = (),
    validation: int = 96,
    out: PathLike | None = None,
    seed: int = 0,
    concurrency: int = CONCURRENCY,
) -> Optimized[P, R]:
    """Try demonstrations, instructions and settings one at a time, and keep each clear gain.

    The budget, ten minutes unless `seconds` or `tokens` is given, covers the final test too.
    Without `test`, a part of `train` is held out. The folder `out` gets the result as
    program.json, and the model's replies, so that a rerun pays only for requests that are new.
    """
    program = step_of(program)
    check_count("validation", validation, least=2)
    if any(limit is not None and not limit > 0 for limit in (seconds, tokens)):
        raise DefinitionError("A budget must be above 0.")
    budget = Cost(tokens or math.inf, seconds or (math.inf if tokens else _DEFAULT_SECONDS))
    test = None if test is None else checked(program, test, metric)
    pool, held_out = _split(checked(program, train, metric), test, seed)
    wordings = [each if isinstance(each, Template) else Template.load(each) for each in templates]
    if isinstance(program.body, Predictor):
        _check_fit(wordings, program.model_steps().values())
    folder = None if out is None else Path(out)
    with contextlib.ExitStack() as stack:
        log = folder and stack.enter_context(reply_log(folder, _FOLDER_KIND, program.name))
        advance = stack.enter_context(progress("Optimizing", None))
        runner = Runner(seed, log)
        trials = Trials(
            program, metric, pool[:validation], held_out, runner, budget, concurrency, advance
        )
        result = _search(trials, Proposals(trials, pool, wordings, teacher))
        if folder:
            with keeping_earlier(folder / "program.json") as draft:
                result.program.save(draft)
    return result


def _search(trials: Trials, proposals: Proposals) -> Optimized[Any, Any]:
    try:
        trials.begin()
        errors = trials.best.errors
        if len(errors) == len(trials.validation) and not isinstance(errors[0], ParseError):
            raise DataError(
                f"The program fails on every example. The first: {errors[0]!r}"
            ) from errors[0]
        _check_fit(proposals.templates, trials.steps.values())  # Only now are all steps known.
        before = trials.score({}, trials.test, prepaid=False)
    except OutOfBudget:
        raise DataError(
            "The budget ran out before the program itself was scored. Raise it, or give "
            "fewer test examples or a smaller validation=."
        ) from None
    proposals.try_all()
    best = trials.best.candidate
    after = trials.score(best, trials.test, prepaid=True) if best else before
    return Optimized(
        trials.program(best) if best else trials.start,
        summarise(before.scores),
        summarise(after.scores),
        difference([new - old for new, old in zip(after.scores, before.scores, strict=True)]),
        len(trials.test),
        (len(before.errors), len(after.errors)),
        tuple(trials.attempts),
        round(trials.runner.spent.tokens),
        trials.runner.spent.seconds,
    )


def _check_fit(templates: Sequence[Template], steps: Collection[Step[..., Any]]) -> None:
    for template in templates:
        faults = []
        for step in steps:
            try:
                Form(step.declared, template)
            except DefinitionError as error:
                faults.append(error)
        if faults and len(faults) == len(steps):
            raise DefinitionError(f"A template fits no step of the program: {faults[0]}")


def _split(
    train: list[Example], test: list[Example] | None, seed: int
) -> tuple[list[Example], list[Example]]:
    """An example is never its own demonstration, so the one pool serves for validation too."""
    if len(train) < _LEAST_EXAMPLES:
        raise DataError(f"optimize needs {_LEAST_EXAMPLES} examples or more, and got {len(train)}.")
    random.Random(seed).shuffle(train)
    test = test or train[: min(round(_HELD_OUT_SHARE * len(train)), _MOST_HELD_OUT)]
    unseen = set(map(inputs_key, test))
    pool = [example for example in train if inputs_key(example) not in unseen]
    if len(pool) < 2:
        raise DataError("The training examples are all among the test examples. Give others.")
    return pool, test
