"""Evaluates the steps of an experiment, once it is known that all of them can run."""

import math
import statistics
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import Call
from promptflow_icl.core.custom import wrapping
from promptflow_icl.core.scope import current_lm, using
from promptflow_icl.errors import ContextOverflow, LMError, ParseError
from promptflow_icl.evaluation.evaluate import evaluate
from promptflow_icl.evaluation.metrics import Metric
from promptflow_icl.evaluation.result import Evaluation
from promptflow_icl.evaluation.scores import Score, student_t
from promptflow_icl.lab.rows import Row, row_of
from promptflow_icl.lab.task import AnyStep
from promptflow_icl.plain import digest
from promptflow_icl.progress import progress
from promptflow_icl.template.render import show
from promptflow_icl.types import LM, Completion, Example, Prompt, Reply, Request

_LONGEST = 4


@dataclass(frozen=True)
class Trial:
    """One evaluation. Trials with the same `factors` are repeats, and make one row."""

    factors: Mapping[str, Any]
    step: AnyStep
    data: Sequence[Example]
    lm: LM
    repeat: int = 0
    # Whether all examples get the same demonstrations, so that the longest stand for the rest.
    fixed: bool = False


def counts(k: int | Sequence[int], least: int = 0) -> list[int]:
    given = [k] if isinstance(k, int) else list(k)
    for count in given or [-1]:
        check_count("k", count, least)
    return sorted(set(given))


def run_trials(
    trials: Sequence[Trial], metric: Metric, folder: Path | None, *, override: bool
) -> list[tuple[Row, list[Evaluation]]]:
    """Each row, with the evaluations behind it. Each of those is a run folder under `folder`.

    With `override`, a trial's model also replaces those of the steps inside its step.
    """
    guarded = [wrapping("whole", _whole)(trial.step) for trial in trials]
    rehearsals = {trial.lm: _Rehearsal(trial.lm) for trial in trials}
    with progress("Checking that the prompts fit", len(trials)) as advance:
        for trial, step in zip(trials, guarded, strict=True):
            longest = sorted(trial.data, key=lambda example: -len(show(example.inputs).encode()))
            for example in longest[: _LONGEST if trial.fixed else None]:
                with using(rehearsals[trial.lm], override=override), suppress(ParseError):
                    step(**example.inputs)
            advance(1)
    repeats: dict[tuple[tuple[str, Any], ...], list[Evaluation]] = {}
    for number, (trial, step) in enumerate(zip(trials, guarded, strict=True)):
        name = "{condition}-k{k}".format_map(trial.factors)
        place = folder and folder / "runs" / f"{name}-{digest([trial.factors, trial.repeat])[:6]}"
        with using(trial.lm, override=override), progress("Evaluations", len(trials), done=number):
            result = evaluate(step.named(name), trial.data, metric, out=place)
        if result.failed == result.n and "ParseError" not in str(result.first_error):
            raise LMError(f"Every example of '{name}' failed. The first: {result.first_error}")
        repeats.setdefault(tuple(trial.factors.items()), []).append(result)
    if error := next((r.first_error for own in repeats.values() for r in own if r.failed), None):
        warnings.warn(f"Some examples failed, and score 0. The first: {error}", stacklevel=3)
    return [(_row(dict(factors), own), own) for factors, own in repeats.items()]


def _row(factors: dict[str, Any], results: list[Evaluation]) -> Row:
    """The mean of the repeats. Its interval allows for the examples and for the repeats' spread."""
    scores = [next(iter(result.scores.values())) for result in results]
    means = [score.mean for score in scores]
    mean = statistics.fmean(means)
    error = statistics.stdev(means) / math.sqrt(len(means)) if means[1:] else 0
    spread = error and student_t(len(means) - 1) * error
    below = math.hypot(mean - statistics.fmean(score.low for score in scores), spread)
    above = math.hypot(statistics.fmean(score.high for score in scores) - mean, spread)
    return row_of(
        score=Score(mean, max(mean - below, 0), min(mean + above, 100)),
        n=results[0].n,
        **factors,
        repeats=[round(own, 2) for own in means],
        failed=sum(result.failed for result in results),
    )


def _whole(call: Call) -> Any:
    """A step makes room by dropping demonstrations. Here that would falsify k."""
    try:
        return call.proceed()
    finally:
        for exchange in (x for trace in call.trace.walk() for x in trace.exchanges):
            if lost := sum(what.startswith("demonstration") for what in exchange.dropped):
                info = current_lm().info
                raise ContextOverflow(
                    f"With k={exchange.demos + lost}, a prompt is past the {info.context:,} tokens "
                    f"that {info.name} takes: only {exchange.demos} demonstrations fit. "
                    "Lower k, or use a model with a longer context."
                )


class _Rehearsal:
    """Measures prompts as the model does, but sends it only one: to see that it can score."""

    def __init__(self, lm: LM) -> None:
        self._lm, self._scored = lm, False
        self.info = lm.info

    def count_tokens(self, prompt: Prompt, /) -> int:
        return self._lm.count_tokens(prompt)

    def submit(self, request: Request, _: Callable[[str], None] | None = None, /) -> Future[Reply]:
        if request.candidates and not self._scored:
            self._scored = True
            return self._lm.submit(request)
        texts = request.candidates or ("0",) * request.n
        future: Future[Reply] = Future()
        future.set_result(Reply(tuple(Completion(text, logprobs=(0.0,)) for text in texts)))
        return future
