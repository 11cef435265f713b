"""What the commands that score programs share: --optimize, their tables, and how they end."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ParamSpec, TypeVar

from promptflow_icl.cli.output import err, out
from promptflow_icl.core.step import Step
from promptflow_icl.display import table
from promptflow_icl.evaluation.metrics import Metric
from promptflow_icl.evaluation.result import Evaluation
from promptflow_icl.tuning.optimize import CONCURRENCY, optimize
from promptflow_icl.types import Example

P = ParamSpec("P")
R = TypeVar("R")

# A heading, or a score with its interval, and the space before it.
_COLUMN_WIDTH = 20


def optimized(
    program: Step[P, R],
    train: Sequence[Example],
    metric: Metric,
    seconds: float | None,
    folder: Path | None,
    seed: int,
    concurrency: int | None = None,
) -> Step[P, R]:
    """What --optimize does. Without that flag, the program as it is."""
    if seconds is None:
        return program
    place = folder and folder / "optimize"
    result = optimize(
        program,
        train,
        metric,
        seconds=seconds,
        out=place,
        seed=seed,
        concurrency=concurrency or CONCURRENCY,
    )
    err.print(str(result))
    err.print("Those examples were held out of --train. The scores that follow are on --data.")
    if place:
        err.print(f"To use it again: --load {place / 'program.json'}")
    return result.program


def print_columns(columns: Mapping[str, Mapping[str, str]]) -> None:
    """Columns that a narrow terminal has no room for go into further tables."""
    titles, fit = list(columns), max(1, out.width // _COLUMN_WIDTH - 1)
    for start in range(0, len(titles), fit):
        shown = titles[start : start + fit]
        headings = dict.fromkeys(row for title in shown for row in columns[title])
        rows = ([row, *(columns[title].get(row, "") for title in shown)] for row in headings)
        if start:
            out.print()
        out.print(table(["Mean (95% interval)", *shown], rows))


def conclude(results: Mapping[str, Evaluation]) -> None:
    """Explain any failures, and exit with 1 if a run had nothing else."""
    for title, result in results.items():
        if result.failed:
            err.print(
                f"{title}: {result.failed:,} of {result.n:,} failed and score 0; a rerun with the "
                f"same --out tries just those. The first: {result.first_error}",
                style="yellow",
            )
    if any(result.failed == result.n for result in results.values()):
        sys.exit(1)
