"""Runs and scores one example at a time, and pays for no reply twice."""

from __future__ import annotations

import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from promptflow_icl.core.scope import holding_out, metering, tracing, using
from promptflow_icl.core.step import Step
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import FATAL
from promptflow_icl.evaluation.metrics import Metric, measure
from promptflow_icl.evaluation.redaction import masker_for, without_secrets
from promptflow_icl.evaluation.replies import Replay, ReplyLog
from promptflow_icl.plain import digest
from promptflow_icl.template.values import Masker
from promptflow_icl.types import LM, Example, Reply


@dataclass(frozen=True)
class Cost:
    tokens: float = 0
    seconds: float = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.tokens + other.tokens, self.seconds + other.seconds)

    def __mul__(self, times: float) -> Cost:
        return Cost(self.tokens * times, self.seconds * times)


@dataclass(frozen=True)
class Outcome:
    """A program's run on one example. `score` is as the metric gave it, and 0 after an error."""

    example: Example
    trace: Trace
    score: float
    error: Exception | None
    # What it would cost if none of its replies had been paid for before.
    cost: Cost = Cost()

    def model_calls(self, *, kept: bool = False) -> Iterator[tuple[str, Trace]]:
        """Each with its step's path below the program. `kept` skips lost and failed calls."""
        for node in self.trace.walk(kept=kept):
            if node.kind == "model" and node.source:
                yield node.step.removeprefix(self.trace.name), node

    @cached_property
    def mask(self) -> Masker:
        """Hides every secret of the run, even where a program has passed it on as plain text."""
        return masker_for([self.example.inputs, *(node.inputs for node in self.trace.walk())])


class Runner:
    """Runs today's code, and answers from recorded replies the requests that have not changed.

    Replies are filed under their example, so a candidate pays only for the steps that it changes.
    Those in `log` count as spent when first used, so that a resumed search goes the same way.
    """

    def __init__(self, seed: int, log: Path | None = None) -> None:
        self.seed, self.spent = seed, Cost()
        self._log = log and ReplyLog(log)
        self._is_rerun = bool(log and log.exists())
        self._paid: dict[str, dict[str, tuple[Reply, float]]] = defaultdict(dict)
        self._lock, self._last_ended = threading.Lock(), time.perf_counter()

    def run(
        self,
        program: Step[..., Any],
        metric: Metric,
        example: Example,
        teacher: LM | str | None = None,
    ) -> Outcome:
        """Any thread may call it. It raises only what would fail every other example too."""
        name = digest(example.inputs)
        paid = Replay(dict(self._paid[name]))
        logged = Replay(self._log.read(name) if self._log else {})
        with (
            holding_out(example, seed=self.seed, states={}),
            logged.intercepting(),
            paid.intercepting(),
            metering() as meter,
        ):
            outcome = _scored_run(program, metric, example, teacher)
        with self._lock:
            # Unlike latencies, the times from one example's end to the next add up to the whole.
            started, self._last_ended = self._last_ended, time.perf_counter()
            elapsed = self._last_ended - started
            seconds = sum(logged.seconds) + (elapsed if logged.new or not logged.seconds else 0)
            new_tokens = sum(reply.usage.total_tokens for reply in paid.new.values())
            self.spent += Cost(meter.total_tokens() if paid.unidentified else new_tokens, seconds)
            self._paid[name] |= {key: (r, seconds / len(paid.new)) for key, r in paid.new.items()}
            if self._is_rerun and paid.unidentified:
                self._is_rerun = False
                warnings.warn(
                    f"The model '{min(paid.unidentified)}' is asked everything again, since it "
                    "does not say which weights it runs. Give it an `identity`.",
                    stacklevel=1,
                )
        if self._log:
            self._log.add(name, without_secrets(logged.new, outcome.mask), elapsed)
        if isinstance(outcome.error, FATAL):
            raise outcome.error
        return replace(outcome, cost=Cost(meter.total_tokens(), seconds + sum(paid.seconds)))


def _scored_run(
    program: Step[..., Any], metric: Metric, example: Example, teacher: LM | str | None
) -> Outcome:
    # A metric has a trace of its own, so that a judge is never taken for a step of the program.
    running, scoring = Trace("", "program", {}), Trace("", "program", {})
    score, error = 0.0, None
    try:
        with using(teacher, override=True), tracing(running):
            run = program.run(**example.inputs)
        with using(teacher), tracing(scoring):
            score = measure(metric, program, run, example)
    except Exception as raised:
        error = raised
    example = replace(example, inputs=program.declared.with_secrets_wrapped(example.inputs))
    return Outcome(example, running.children[0] if running.children else running, score, error)
