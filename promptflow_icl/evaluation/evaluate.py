"""Runs a program over labelled examples, and scores it."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.core.draft import digest
from promptflow_icl.core.scope import current, tracing, within
from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import DEFAULT_CONCURRENCY, as_finished
from promptflow_icl.core.trace import Trace, plain
from promptflow_icl.errors import Cancelled, DataError, DefinitionError, LMUnavailable, MissingExtra
from promptflow_icl.evaluation.folder import Record, open_run, read_run
from promptflow_icl.evaluation.metrics import Metric, exact_match
from promptflow_icl.evaluation.scores import Score, summarise
from promptflow_icl.evaluation.settings import describe, describe_function
from promptflow_icl.files import PathLike
from promptflow_icl.progress import progress
from promptflow_icl.types import Example, Usage

if TYPE_CHECKING:
    from rich.table import Table

# These would fail every other example too.
FATAL = (LMUnavailable, MissingExtra, DefinitionError, Cancelled)


@dataclass(frozen=True)
class Evaluation:
    """Scores run from 0 to 100. An example that failed scores 0, and counts in `n`."""

    scores: Mapping[str, Score]
    n: int
    failed: int
    usage: Usage
    # Wall-clock time, summed over the sittings of a resumed run.
    seconds: float
    first_error: str | None
    # Gives the records as they ended, without holding them all in memory.
    iter_records: Callable[[], Iterable[Record]] = field(repr=False, compare=False)

    @property
    def score(self) -> float:
        """The mean of the first metric."""
        return next(iter(self.scores.values())).mean

    @property
    def records(self) -> list[Record]:
        """One for each example, in the examples' order."""
        return sorted(self.iter_records(), key=lambda record: record["position"])

    def __rich__(self) -> Table:
        from rich.table import Table
        from rich.text import Text

        caption = (
            f"{self.n:,} examples, {self.failed:,} failed; "
            f"{self.usage.total_tokens / self.n:,.0f} tokens and {self.seconds / self.n:.2f} s each"
        )
        table = Table("Metric", "Score (95% interval)", caption=caption, min_width=len(caption))
        for name, score in self.scores.items():
            table.add_row(Text(name), str(score))
        return table


def evaluate(
    program: Step[..., Any],
    examples: Iterable[Example],
    metric: Metric | Mapping[str, Metric] = exact_match,
    *,
    out: PathLike | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Evaluation:
    """Score a program by one `metric(prediction, expected)`, or by several under their names.

    With `out`, each record is written to that folder as it ends, with its trace. A rerun there
    does only what is missing or failed, and is refused if any setting has changed.
    """
    examples = checked(program, examples)
    metrics = (
        metric if isinstance(metric, Mapping) else {getattr(metric, "__name__", "score"): metric}
    )

    def attempt(example: Example) -> Record:
        value = program(**example.inputs)
        scores = {name: measure(value, example.output) for name, measure in metrics.items()}
        return {"prediction": value, "scores": scores}

    settings = {"metrics": {name: describe_function(each) for name, each in metrics.items()}}
    settings |= {"step": describe(program)} if out is not None else {}
    blank = {"prediction": None}
    return run_examples(
        attempt, examples, list(metrics), program.name, out, settings, concurrency, blank
    )


def checked(program: Step[..., Any], examples: Iterable[Example]) -> list[Example]:
    """The examples, once each is known to fit the program."""
    if not isinstance(program, Step):
        raise DefinitionError(f"Expected a step, and got {program!r}. Decorate it: @icl.program.")
    examples = list(examples)
    if not examples:
        raise DataError("There are no examples.")
    for number, example in enumerate(examples, 1):
        if not isinstance(example, Example):
            raise DataError(f"Example {number} is not an icl.Example: {example!r:.80}")
        try:
            program.arguments((), example.inputs)
        except TypeError as error:
            raise DataError(f"Example {number} does not fit {error}.") from error
    return examples


def run_examples(
    attempt: Callable[[Example], Record],
    examples: Sequence[Example],
    metrics: Sequence[str],
    title: str,
    out: PathLike | None,
    settings: Mapping[str, Any],
    concurrency: int,
    blank: Record,
) -> Evaluation:
    """`attempt` gives an example's "scores" and other fields. A failure has `blank` for those."""
    ids = [str(number if e.id is None else e.id) for number, e in enumerate(examples, 1)]
    digests = {id_: digest([e.inputs, e.output]) for id_, e in zip(ids, examples, strict=True)}
    if len(digests) < len(ids):
        twin = next(a for a, b in zip(sorted(ids), sorted(ids)[1:], strict=False) if a == b)
        raise DataError(f"Two examples have the id '{twin}'.")
    seed, kept = current().seed or 0, list[Record]()

    def records() -> Iterator[Record]:
        return iter(kept) if out is None else read_run(Path(out))

    def run_one(position: int) -> Record:
        with within(held_out=examples[position], seed=seed, trace=None):
            record = _record(attempt, examples[position], metrics, traced=out is not None)
        id_ = ids[position]
        return {"id": id_, "position": position, "example": digests[id_], **blank, **record}

    settings = {**settings, "seed": seed}
    with nullcontext(kept.append) if out is None else open_run(Path(out), settings, digests) as add:
        done = {record["id"] for record in records()}
        todo = (position for position, id_ in enumerate(ids) if id_ not in done)
        outcomes, last = as_finished(run_one, todo, concurrency), time.perf_counter()
        with closing(outcomes), progress(title, len(ids), done=len(done)) as advance:
            for _, outcome in outcomes:
                record, now = outcome.result(), time.perf_counter()
                # The time since the last record: unlike latencies, these add up to the run's.
                add({**record, "wall_seconds": round(now - last, 4)})
                last = now
                advance(1)
        return _summary(records, metrics)


def _record(
    attempt: Callable[[Example], Record], example: Example, metrics: Sequence[str], *, traced: bool
) -> Record:
    record: Record = {"inputs": example.inputs, "expected": example.output}
    root = Trace("", "program", example.inputs)
    try:
        with tracing(root):
            record |= attempt(example)
            record["scores"] = {name: _number(name, record["scores"][name]) for name in metrics}
    except FATAL:
        raise
    except Exception:
        record |= {"error": root.error, "scores": dict.fromkeys(metrics, 0.0)}
    record["usage"] = root.usage
    if traced and root.children:
        record["trace"] = root.children[0].to_json()
    return dict(plain(record))


def _number(name: str, score: Any) -> float:
    if isinstance(score, str | None) or not math.isfinite(score):
        raise ValueError(f"the metric '{name}' gave {score!r}, not a number")
    return float(score)


def _summary(records: Callable[[], Iterable[Record]], metrics: Sequence[str]) -> Evaluation:
    values: dict[str, list[float]] = defaultdict(list)
    usage, seconds, errors = Usage(), 0.0, []
    for record in records():
        for name in metrics:
            values[name].append(record["scores"][name])
        usage += Usage(**record["usage"])
        seconds += record["wall_seconds"]
        if error := record.get("error"):
            errors.append(error)
    scores = {name: summarise(values[name]) for name in metrics}
    n = len(values[metrics[0]])
    return Evaluation(scores, n, len(errors), usage, seconds, next(iter(errors), None), records)
