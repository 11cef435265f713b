"""Runs a program over labelled examples, and scores it."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from promptflow_icl.core.define import step_of
from promptflow_icl.core.scope import current, holding_out, tracing
from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import DEFAULT_CONCURRENCY
from promptflow_icl.core.trace import Trace
from promptflow_icl.datasets.columns import mapped
from promptflow_icl.errors import FATAL, DataError, DefinitionError
from promptflow_icl.evaluation.folder import Record, open_run, read_run
from promptflow_icl.evaluation.metrics import Metric, check_labels, exact_match, measure
from promptflow_icl.evaluation.pooled import Pooled
from promptflow_icl.evaluation.result import Evaluation, summarise_records
from promptflow_icl.evaluation.settings import describe, describe_function
from promptflow_icl.evaluation.workers import finished
from promptflow_icl.files import PathLike
from promptflow_icl.plain import digest, plain
from promptflow_icl.progress import progress
from promptflow_icl.types import Example


def evaluate(
    program: Step[..., Any],
    examples: Iterable[Example],
    metric: Metric | Sequence[Metric] | Mapping[str, Metric] = exact_match,
    *,
    out: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    ray: str | None = None,
) -> Evaluation:
    """Score a program by one `metric(prediction, expected)`, or by several.

    With `out`, each record is written to that folder as it ends, with its trace. A rerun there
    does only what is missing or failed, and is refused if any setting has changed.
    With `ray`, "local" or a cluster's address, `concurrency` counts for each worker.
    """
    program, metrics = step_of(program), _by_name(metric)
    examples = checked(program, examples, *metrics.values())
    pooled = {name: each for name, each in metrics.items() if isinstance(each, Pooled)}

    def outcome(prediction: Any, example: Example) -> Record:
        counts = {name: each.count(prediction, example.output) for name, each in pooled.items()}
        return {"prediction": prediction, **({"counts": counts} if counts else {})}

    def attempt(example: Example) -> Record:
        run = program.run(**example.inputs)
        scores = {name: measure(each, program, run, example) for name, each in metrics.items()}
        return {**outcome(run.value, example), "scores": scores}

    settings = {"metrics": {name: describe_function(each) for name, each in metrics.items()}}
    settings |= {"step": describe(program)} if out is not None else {}

    def blank(example: Example) -> Record:
        # No label is empty, whereas one may be called None.
        return {**outcome("", example), "prediction": None}

    result = run_examples(
        attempt, examples, list(metrics), program.name, out, settings, concurrency, blank, ray
    )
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


def checked(
    program: Step[..., Any], examples: Iterable[Example], *metrics: Metric
) -> list[Example]:
    """The examples, once each is known to fit the program, and to have what the metrics read."""
    if not isinstance(program, Step):
        raise DefinitionError(f"Expected a step, and got {program!r}. Decorate it: @icl.program.")
    examples = list(examples)
    if not examples:
        raise DataError("There are no examples.")
    for number, example in enumerate(examples, 1):
        if not isinstance(example, Example):
            raise DataError(f"Example {number} is not an icl.Example: {example!r:.80}")
        try:
            examples[number - 1] = mapped(example, program.declared, program.parameters)
            program.arguments((), examples[number - 1].inputs)
        except TypeError as error:
            raise DataError(f"Example {number} does not fit {error}.") from error
    check_labels(metrics, examples)
    return examples


def run_examples(
    attempt: Callable[[Example], Record],
    examples: Sequence[Example],
    metrics: Sequence[str],
    title: str,
    out: PathLike | None,
    settings: Mapping[str, Any],
    concurrency: int,
    blank: Callable[[Example], Record],
    ray: str | None = None,
) -> Evaluation:
    """`attempt` gives an example's "scores" and other fields. A failure has `blank` for those."""
    ids, copies = [], Counter[str]()
    for number, example in enumerate(examples, 1):
        copies[given := str(number if example.id is None else example.id)] += 1
        # Examples from two files are both numbered from 1.
        ids.append(given if copies[given] == 1 else f"{given}~{copies[given]}")
    digests = {id_: digest([e.inputs, e.output]) for id_, e in zip(ids, examples, strict=True)}
    seed, kept = current().seed or 0, list[Record]()

    def records() -> Iterator[Record]:
        return iter(kept) if out is None else read_run(Path(out))

    def run_one(task: tuple[Record, Example]) -> Record:
        head, example = task
        with holding_out(example, seed=seed):
            record = _record(attempt, example, metrics, traced=out is not None)
        return head | (blank(example) if "error" in record else {}) | record

    settings = {**settings, "seed": seed}
    with nullcontext(kept.append) if out is None else open_run(Path(out), settings, digests) as add:
        done = {record["id"] for record in records()}
        todo = (
            ({"id": id_, "position": position, "example": digests[id_]}, examples[position])
            for position, id_ in enumerate(ids)
            if id_ not in done
        )
        outcomes, last = finished(run_one, todo, concurrency, ray), time.perf_counter()
        with closing(outcomes), progress(title, len(ids), done=len(done)) as advance:
            for record in outcomes:
                now = time.perf_counter()
                # The time since the last record: unlike latencies, these add up to the run's.
                add({**record, "wall_seconds": round(now - last, 4)})
                last = now
                advance(1)
        return summarise_records(records)


def _record(
    attempt: Callable[[Example], Record], example: Example, metrics: Sequence[str], *, traced: bool
) -> Record:
    record: Record = {"inputs": example.inputs, "expected": example.output}
    root = Trace("", "program", example.inputs)
    try:
        with tracing(root):
            result = attempt(example)
            scores = {name: _number(name, result["scores"][name]) for name in metrics}
            record |= {**result, "scores": scores}
    except FATAL:
        raise
    except Exception:
        record |= {"error": root.error, "scores": dict.fromkeys(metrics, 0.0)}
        # Where only a metric failed, the answer has been paid for.
        record |= {"prediction": root.children[0].value} if root.children else {}
    record["usage"] = root.usage
    if traced and root.children:
        record["trace"] = root.children[0].to_json()
    return dict(plain(record))


def _number(name: str, score: Any) -> float:
    if isinstance(score, str | None) or not math.isfinite(score):
        raise ValueError(f"the metric '{name}' gave {score!r}, not a number")
    return float(score)
