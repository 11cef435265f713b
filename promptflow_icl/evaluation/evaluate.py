"""Runs a program over labelled examples, and scores it."""

import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from promptflow_icl.core.scope import current
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.core.threads import default_concurrency
from promptflow_icl.datasets.columns import mapped
from promptflow_icl.datasets.examples import as_examples
from promptflow_icl.demonstrate.pool import Examples
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.evaluation.attempt import Attempt, Details, Outcome, Task
from promptflow_icl.evaluation.folder import REPLIES, VERSION, Manifest, Record, read_results
from promptflow_icl.evaluation.metrics import Metric, check_labels, exact_match
from promptflow_icl.evaluation.pooled import Pooled
from promptflow_icl.evaluation.redaction import redacted
from promptflow_icl.evaluation.replies import ReplyLog
from promptflow_icl.evaluation.result import Evaluation, summarise_records
from promptflow_icl.evaluation.workers import finished
from promptflow_icl.evaluation.writer import open_run
from promptflow_icl.files import PathLike
from promptflow_icl.plain import digest, plain
from promptflow_icl.progress import progress
from promptflow_icl.template.signature import taken_by
from promptflow_icl.types import Example


def evaluate(
    program: Step[..., Any],
    examples: Examples,
    metric: Metric | Sequence[Metric] | Mapping[str, Metric] = exact_match,
    *,
    out: PathLike | None = None,
    details: Details | None = None,
    concurrency: int | None = None,
    ray: str | None = None,
) -> Evaluation:
    """Score a program by one `metric(prediction, expected)`, or by several.

    With `out`, each record is written to that folder as it ends, with its trace. A rerun there
    runs and scores every example again, and asks a model only what it has not asked it before.
    `details(run, example)` gives more fields for each record.
    With `ray`, "local" or a cluster's address, `concurrency` counts for each worker.
    """
    program, metrics = step_of(program), _by_name(metric)
    examples = checked(program, examples, *metrics.values())
    attempt = Attempt(program, metrics, details, current().seed or 0)
    tasks = _tasks(attempt, examples)
    at_once = default_concurrency() if concurrency is None else concurrency
    if out is None:
        result = _in_memory(attempt, tasks, at_once, ray)
    else:
        result = _in_folder(attempt, tasks, at_once, ray, Path(out))
    if result.failed == result.n:
        warnings.warn(f"Every example failed. The first: {result.first_error}", stacklevel=2)
    return result


def _by_name(metric: Metric | Sequence[Metric] | Mapping[str, Metric]) -> dict[str, Metric]:
    if isinstance(metric, Mapping):
        named = list(metric.items())
    else:
        listed = metric if isinstance(metric, Sequence) else [metric]
        named = [(getattr(each, "__name__", "score"), each) for each in listed]
    # A record's counts are totalled by their metric's own name.
    metrics = {each.name if isinstance(each, Pooled) else name: each for name, each in named}
    if not named or len(metrics) < len(named) or not all(map(callable, metrics.values())):
        raise DefinitionError("metric= takes a function, or several with different names.")
    return metrics


def checked(program: Step[..., Any], examples: Examples, *metrics: Metric) -> list[Example]:
    """The examples, once each is known to fit the program, and to have what the metrics read."""
    if not isinstance(program, Step):
        raise DefinitionError(f"Expected a step, and got {program!r}. Decorate it: @icl.program.")
    examples = as_examples(examples, program)
    if not examples:
        raise DataError("There are no examples.")
    for number, example in enumerate(examples, 1):
        if not isinstance(example, Example):
            raise DataError(f"Example {number} is a {type(example).__name__}, not an icl.Example.")
        try:
            examples[number - 1] = mapped(example, program.declared, program.parameters)
            program.arguments((), examples[number - 1].inputs)
        except TypeError as error:
            raise DataError(f"Example {number} does not fit {error}.") from error
    check_labels(metrics, examples)
    return examples


def _tasks(attempt: Attempt, examples: Sequence[Example]) -> list[Task]:
    tasks, copies = [], Counter[str]()
    for position, example in enumerate(examples):
        # Examples from two files are both numbered from 1.
        id_ = _numbered(str(position + 1 if example.id is None else example.id), copies)
        mask = attempt.masker(example)
        inputs, expected = redacted(plain([example.inputs, example.output]), mask)
        head = {"id": id_, "position": position, "example": digest([inputs, expected])}
        tasks.append(Task(example, head | {"inputs": inputs, "expected": expected}))
    return tasks


def _numbered(name: str, copies: Counter[str]) -> str:
    copies[name] += 1
    return name if copies[name] == 1 else _numbered(f"{name}~{copies[name]}", copies)


def _settings(attempt: Attempt) -> dict[str, Any]:
    """For the reader of a report, and for `compare`. What proves a rerun the same is the replay."""
    metrics = attempt.metrics.items()
    settings = {
        "program": attempt.program.name,
        "strategies": {key: _numbers_of(each) for key, each in attempt.program.keyed.items()},
        "metrics": {name: getattr(m, "__name__", type(m).__name__) for name, m in metrics},
        "metrics_that_read_the_run": [n for n, m in metrics if taken_by(m, {"run": 0}, after=2)],
        "seed": attempt.seed,
    }
    return dict(plain(settings))


def _numbers_of(strategy: object) -> dict[str, Any]:
    return {name: v for name, v in vars(strategy).items() if isinstance(v, int | float)}


def _in_memory(attempt: Attempt, tasks: list[Task], at_once: int, ray: str | None) -> Evaluation:
    records: list[Record] = []
    with (
        closing(finished(attempt, tasks, at_once, ray)) as outcomes,
        progress(attempt.program.name, len(tasks)) as advance,
    ):
        for outcome, seconds in _timed(outcomes):
            if outcome.fatal:
                raise outcome.fatal
            records.append(outcome.record | {"wall_seconds": round(seconds, 4)})
            advance(1)
    return summarise_records(records.__iter__, Manifest(_settings(attempt), VERSION, len(tasks)))


def _in_folder(
    attempt: Attempt, tasks: list[Task], at_once: int, ray: str | None, folder: Path
) -> Evaluation:
    plan, copies = {task.head["id"]: task.head for task in tasks}, Counter[str]()
    # Replies are filed under the inputs, so they outlive a change of label, id or order.
    filed_under = {id_: _numbered(digest(head["inputs"]), copies) for id_, head in plan.items()}
    with open_run(folder, _settings(attempt), plan) as writer:
        log, is_rerun = ReplyLog(folder / REPLIES), bool(writer.unconfirmed)
        ordered = sorted(tasks, key=lambda task: task.head["id"] not in writer.unconfirmed)
        todo = (Task(t.example, t.head, log.read(filed_under[t.head["id"]])) for t in ordered)
        with (
            closing(finished(attempt, todo, at_once, ray)) as outcomes,
            progress(attempt.program.name, len(tasks)) as advance,
        ):
            for outcome, seconds in _timed(outcomes):
                log.add(filed_under[outcome.record["id"]], outcome.replies, seconds)
                if outcome.fatal:
                    raise outcome.fatal
                # A replayed example reports the time that its replies took, not that of replaying.
                if outcome.replayed_seconds:
                    seconds = sum(outcome.replayed_seconds) + (seconds if outcome.replies else 0)
                writer.add(outcome.record | {"wall_seconds": round(seconds, 4)})
                advance(1)
                if is_rerun and outcome.unidentified_models:
                    is_rerun = False
                    _warn_of_no_identity(min(outcome.unidentified_models))
        manifest = writer.manifest
        return summarise_records(lambda: read_results(folder, manifest), manifest)


def _timed(outcomes: Iterable[Outcome]) -> Iterator[tuple[Outcome, float]]:
    """Each with the time since the last: unlike latencies, these add up to the run's time."""
    last = time.perf_counter()
    for outcome in outcomes:
        started, last = last, time.perf_counter()
        yield outcome, last - started


def _warn_of_no_identity(model: str) -> None:
    warnings.warn(
        f"The model '{model}' is asked about every example again, since it does not say which "
        "weights it runs. Give it an `identity`: a text that changes whenever its replies would.",
        stacklevel=4,
    )
