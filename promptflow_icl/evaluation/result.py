"""What a run's records add up to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.display import Shown, table
from promptflow_icl.errors import DataError, MissingExtra
from promptflow_icl.evaluation.folder import (
    Manifest,
    Record,
    read_manifest,
    read_results,
    read_run,
)
from promptflow_icl.evaluation.pooled import POOLED, Counts
from promptflow_icl.evaluation.scores import Score, summarise
from promptflow_icl.types import Usage

if TYPE_CHECKING:
    import pandas
    from rich.table import Table


class NoRecords(DataError):
    """The run has started, and no example has ended."""


class Printed(Shown):
    """The built-in `print` shows its tables too."""

    def __str__(self) -> str:
        from rich.console import Console

        (console := Console(color_system=None, force_jupyter=False)).begin_capture()
        console.print(self)
        return console.end_capture().rstrip("\n")


@dataclass(frozen=True)
class Evaluation(Printed):
    """Scores run from 0 to 100. An example that failed scores 0, and counts in `n`."""

    scores: Mapping[str, Score]
    n: int
    failed: int
    # What the program's own calls cost, with replies that a rerun used again.
    usage: Usage
    usage_by_model: Mapping[str, Usage]
    # What the metrics' calls cost, by model.
    judge_usage: Mapping[str, Usage]
    # Wall-clock time, summed over the parts of a resumed run.
    seconds: float
    first_error: str | None
    manifest: Manifest = field(repr=False, compare=False)
    # Gives the records as they ended, without holding them all in memory.
    iter_records: Callable[[], Iterable[Record]] = field(repr=False, compare=False)

    @property
    def score(self) -> float:
        """The mean of the first metric."""
        return next(iter(self.scores.values())).mean

    @property
    def planned(self) -> int | None:
        """How many examples the run was given: more than `n` if it has not finished."""
        return self.manifest.planned

    @property
    def is_partial(self) -> bool:
        return self.n < (self.planned or 0)

    def unfinished(self, name: str) -> str:
        """What to tell the reader of a partial run."""
        return (
            f"{name} has {self.n:,} of {self.planned:,} examples: it was stopped, or is still "
            "running. Its scores cover only those."
        )

    @property
    def records(self) -> list[Record]:
        """One for each example, in the examples' order."""
        return sorted(self.iter_records(), key=lambda record: record["position"])

    def to_frame(self) -> pandas.DataFrame:
        """A row for each example: id, inputs, expected, prediction, scores, error and tokens."""
        try:
            import pandas
        except ModuleNotFoundError as error:
            raise MissingExtra("to_frame() needs pandas. Run: pip install pandas") from error
        numbered = sorted(
            (record["position"], _frame_row(record)) for record in self.iter_records()
        )
        # Read as objects first, since a long integer beside a missing value would become a float.
        frame = pandas.DataFrame([row for _, row in numbered], dtype=object)
        whole = [name for name in frame if frame[name].notna().all()]
        return frame.assign(**frame[whole].infer_objects())

    def figures(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "n": self.n,
            "planned": self.planned,
            "failed": self.failed,
            **{name: round(score.mean, 2) for name, score in self.scores.items()},
            "intervals": {n: [round(s.low, 2), round(s.high, 2)] for n, s in self.scores.items()},
            "tokens_per_example": round(self.usage.total_tokens / self.n, 1),
            "seconds_per_example": round(self.seconds / self.n, 3),
            "tokens_by_model": {n: usage.total_tokens for n, usage in self.usage_by_model.items()},
            "judge_tokens": {name: usage.total_tokens for name, usage in self.judge_usage.items()},
        }

    def cells(self) -> dict[str, str]:
        """Its column of a table, by the rows' headings."""
        return {name: str(score) for name, score in self.scores.items()} | {
            "Examples": f"{self.n:,} of {self.planned:,}" if self.is_partial else f"{self.n:,}",
            "Failed": f"{self.failed:,}",
            "Tokens each": f"{self.usage.total_tokens / self.n:,.0f}",
            "Seconds each": f"{self.seconds / self.n:.2f}",
        }

    def cells_by_model(self) -> dict[str, str]:
        """More rows, for a run that called several models or a judge."""
        several = self.usage_by_model if len(self.usage_by_model) > 1 else {}
        rows = {f"Tokens each, {name}": usage for name, usage in several.items()}
        rows |= {f"Judge's tokens each, {name}": usage for name, usage in self.judge_usage.items()}
        return {heading: f"{usage.total_tokens / self.n:,.0f}" for heading, usage in rows.items()}

    def __rich__(self) -> Table:
        return table(["", "Mean (95% interval)"], (self.cells() | self.cells_by_model()).items())


def _frame_row(record: Record) -> dict[str, Any]:
    results = {
        "expected": record["expected"],
        "prediction": record["prediction"],
        **record["scores"],
        "feedback": " ".join(dict.fromkeys(record.get("feedback", {}).values())) or None,
        "error": record.get("error"),
        "tokens": Usage(**record["usage"]).total_tokens,
    }
    inputs = {
        f"inputs.{name}" if name == "id" or name in results else name: value
        for name, value in record["inputs"].items()
    }
    return {"id": record["id"], **inputs, **results}


def open_evaluation(folder: Path, visit: Callable[[Record], None] | None = None) -> Evaluation:
    """The result of the run in a folder, as far as it got.

    `visit` is given the very records that the figures come from, even while the run adds more.
    """
    manifest = read_manifest(folder)

    def records() -> Iterator[Record]:
        for record in read_run(folder, warn=True):
            if visit:
                visit(record)
            yield record

    try:
        result = summarise_records(records, manifest)
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise DataError(f"The records in {folder} are damaged: {error!r:.100}.") from error
    if not result.n:
        planned = f": 0 of {manifest.planned:,}" if manifest.planned else ""
        raise NoRecords(f"The run in {folder} has no records yet{planned}.")
    return replace(result, iter_records=lambda: read_results(folder, manifest))


def summarise_records(records: Callable[[], Iterable[Record]], manifest: Manifest) -> Evaluation:
    values: dict[str, list[float]] = defaultdict(list)
    counts: dict[str, list[Counts]] = defaultdict(list)
    by_model, judges = defaultdict[str, Usage](Usage), defaultdict[str, Usage](Usage)
    usage, seconds, n, failed, first_error = Usage(), 0.0, 0, 0, None
    for record in records():
        for name, value in record["scores"].items():
            values[name].append(value)
        for name, own in record.get("counts", {}).items():
            counts[name].append(own)
        for totals, part in ((by_model, "usage_by_model"), (judges, "judge_usage")):
            for model, used in record.get(part, {}).items():
                totals[model] += Usage(**used)
        n, failed = n + 1, failed + ("error" in record)
        usage += Usage(**record["usage"])
        seconds += record["wall_seconds"]
        first_error = first_error or record.get("error")
    scores = {
        name: POOLED[name].score(counts[name]) if name in counts else summarise(own)
        for name, own in values.items()
    }
    costs = usage, dict(by_model), dict(judges), seconds
    return Evaluation(scores, n, failed, *costs, first_error, manifest, records)
