"""Runs one example, scores it, and makes its record. This part may run on a Ray worker."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import SecretStr

from promptflow_icl.core.scope import holding_out, within
from promptflow_icl.core.step import Step
from promptflow_icl.core.trace import Run, Trace
from promptflow_icl.errors import FATAL
from promptflow_icl.evaluation.feedback import Feedback
from promptflow_icl.evaluation.folder import Record
from promptflow_icl.evaluation.metrics import (
    Metric,
    checked_score,
    gives_collection,
    gives_labels,
    gold_passages,
    label,
    label_pair,
    measure,
    names_of,
)
from promptflow_icl.evaluation.pooled import Pooled
from promptflow_icl.evaluation.redaction import masker_for, redacted, without_secrets
from promptflow_icl.evaluation.replies import Recorded, Replay
from promptflow_icl.evaluation.unlabelled import is_unlabelled
from promptflow_icl.plain import plain
from promptflow_icl.template.annotations import unwrap
from promptflow_icl.template.values import Masker
from promptflow_icl.types import Example, Reply

Details: TypeAlias = Callable[[Run[Any], Example], Mapping[str, Any]]


@dataclass(frozen=True)
class Task:
    example: Example
    # The fields of its record that are known before it runs.
    head: Record
    # None if the run has no folder.
    recorded: Recorded | None = None


@dataclass(frozen=True)
class Outcome:
    record: Record
    # What is worth recording of the replies that were paid for now.
    replies: dict[str, Reply]
    replayed_seconds: list[float]
    unidentified_models: set[str]
    # An error that would fail every example. It waits until the replies are saved.
    fatal: Exception | None


@dataclass(frozen=True)
class Attempt:
    """Called with each task."""

    program: Step[..., Any]
    metrics: Mapping[str, Metric]
    details: Details | None
    seed: int

    def __call__(self, task: Task) -> Outcome:
        example, replay = task.example, Replay(task.recorded or {})
        replaying = nullcontext() if task.recorded is None else replay.intercepting()
        # Metrics have a trace of their own, so that a judge's tokens are not the program's.
        running, scoring = (Trace("", "program", {}) for _ in range(2))
        # A failure may come of a bad reply, so the replies of the part that failed are not kept.
        run, replies, fatal = None, {}, None
        with replaying, holding_out(example, seed=self.seed, path=""):
            try:
                with within(trace=running):
                    run = self.program.run(**example.inputs)
                replies = dict(replay.new)
                with within(trace=scoring):
                    fields = self._scored(run, example)
                replies = dict(replay.new)
            except Exception as error:
                fatal = error if isinstance(error, FATAL) else None
                so_far = run or Run(None, next(iter(running.children), running))
                fields = self._failed(so_far, example, error)
        trace = next(iter(running.children), running)
        fields |= {"usage": running.usage, "usage_by_model": running.usage_by_model}
        fields |= _non_empty(
            gold_passages=_searches_for_gold(example, trace), judge_usage=scoring.usage_by_model
        )
        if task.recorded is not None:
            judged = [child.to_json() for child in scoring.children]
            fields |= _non_empty(trace=trace.to_json(), judge_traces=judged)
        calls = [node for root in (running, scoring) for node in root.walk()]
        mask = self.masker(example, *(part for c in calls for part in (c.inputs, c.value)))
        replies = without_secrets(replies, mask)
        # The head comes first in the file, and no field from `details` may replace it.
        record = task.head | redacted(plain(fields), mask) | task.head
        return Outcome(record, replies, replay.seconds, replay.unidentified, fatal)

    def masker(self, example: Example, *others: Any) -> Masker:
        """Plain text that is given for a SecretStr parameter is a secret too."""
        types = self.program.declared.types
        declared = [
            SecretStr(value)
            for name, value in example.inputs.items()
            if isinstance(value, str) and unwrap(types.get(name))[0] is SecretStr
        ]
        return masker_for([example, *declared, *others])

    def _scored(self, run: Run[Any], example: Example) -> Record:
        given = {
            name: measure(metric, self.program, run, example)
            for name, metric in self.metrics.items()
        }
        scores = {name: checked_score(name, score) for name, score in given.items()}
        said = {n: s.text for n, s in given.items() if isinstance(s, Feedback) and s.text}
        return {
            **(self.details(run, example) if self.details else {}),
            "prediction": run.value,
            "scores": scores,
            **_non_empty(feedback=said),
            **self._tallies(run.value, example),
        }

    def _failed(self, run: Run[Any], example: Example, error: Exception) -> Record:
        """Where only a metric failed, the run has a value, and that has been paid for."""
        details: Mapping[str, Any] = {}
        with suppress(Exception):  # The first error is the one to report.
            details = self.details(run, example) if self.details else {}
        # No label is empty, whereas one may be called None.
        nothing = [] if gives_collection(self.program.declared.output) else ""
        return {
            **details,
            "prediction": run.value,
            "scores": dict.fromkeys(self.metrics, 0.0),
            "error": f"{type(error).__name__}: {error}",
            **self._tallies(nothing, example),
        }

    def _tallies(self, prediction: Any, example: Example) -> Record:
        """What pooled metrics and the report's confusion table add up."""
        counts = {
            name: metric.count(prediction, example.output)
            for name, metric in self.metrics.items()
            if isinstance(metric, Pooled)
        }
        labels = {}
        if gives_labels(self.program.declared.output) and not is_unlabelled(example):
            predicted, expected = map(sorted, label_pair(prediction, example.output))
            labels = {"expected": expected, "predicted": predicted}
        return _non_empty(counts=counts, labels=labels)


def _searches_for_gold(example: Example, trace: Trace) -> list[Record]:
    """For each gold passage: whether the program was given it, and where each query ranked it."""
    calls = list(trace.walk(kept=not trace.error))
    searches = [call for call in calls if call.kind == "search"]
    if not (names := gold_passages(example)) or not searches:
        return []
    given = {name for call in calls for passage in call.passages for name in names_of(passage)}
    ranks: dict[str, list[Record]] = {label(name): [] for name in names}
    for search in searches:
        unranked = set(ranks)
        for rank, passage in enumerate(search.ranked, 1):
            for name in names_of(passage) & unranked:
                unranked.remove(name)
                ranks[name].append({"query": search.inputs["query"], "rank": rank})
    return [{"name": n, "found": label(n) in given, "ranks": ranks[label(n)]} for n in names]


def _non_empty(**fields: Any) -> Record:
    return {name: value for name, value in fields.items() if value}
