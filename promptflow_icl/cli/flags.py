"""Flags that several commands and programs share."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ParamSpec, TypeVar

import typer

from promptflow_icl.cli.output import err
from promptflow_icl.core import saved
from promptflow_icl.core.step import Step
from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import resumes
from promptflow_icl.evaluation.metrics import Metric
from promptflow_icl.files import read_versioned
from promptflow_icl.tuning.optimize import optimize
from promptflow_icl.types import Example

P = ParamSpec("P")
R = TypeVar("R")


def _replaceable(path: Path | None) -> Path | None:
    """A name that `save` would refuse is refused now, before the work that it is to keep."""
    if path and path.exists() and path.stat().st_size:
        read_versioned(path, saved.FORMAT, saved.VERSION)
    return path


ColumnFlag = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME=COLUMN", help="The column for a parameter or 'output'."),
]
OptimizeFlag = Annotated[
    float | None,
    typer.Option("--optimize", metavar="SECONDS", min=1, help="First improve it on --train."),
]
SaveFlag = Annotated[
    Path | None, typer.Option("--save", callback=_replaceable, help="Save the program, as JSON.")
]
LoadFlag = Annotated[Path | None, typer.Option("--load", help="Use a saved program.")]
LimitFlag = Annotated[int | None, typer.Option("--limit", min=1, help="A random sample of N.")]
SeedFlag = Annotated[int, typer.Option("--seed", help="For all that is drawn at random.")]
ConcurrencyFlag = Annotated[int, typer.Option("--concurrency", min=1, help="Examples at once.")]
OutFlag = Annotated[Path | None, typer.Option("--out", help="Write records here, or resume.")]
RunFlag = Annotated[
    Path | None, typer.Option("--out", help="Write here, or resume. Default: a new runs/NAME-N.")
]


def new_run(name: str) -> Path:
    numbered = (Path("runs", f"{name}-{number}") for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def columns_of(given: list[str] | None) -> dict[str, str]:
    if loose := next((text for text in given or () if "=" not in text), None):
        raise typer.BadParameter(f"'{loose}' is not NAME=COLUMN.", param_hint="--column")
    return {name.strip(): column for name, _, column in (c.partition("=") for c in given or ())}


def optimized(
    program: Step[P, R],
    train: Sequence[Example],
    metric: Metric,
    seconds: float | None,
    folder: Path | None,
    seed: int,
) -> Step[P, R]:
    """What --optimize does. Without that flag, the program as it is."""
    if seconds is None:
        return program
    place = folder and folder / "optimize"
    if folder and resumes(folder, {}) and not (folder / "optimize" / "program.json").exists():
        raise DataError(f"{folder} holds a run made without --optimize. Choose another folder.")
    result = optimize(program, train, metric, seconds=seconds, out=place, seed=seed)
    err.print(str(result))
    if place:
        err.print(f"To use it again: --load {place / 'program.json'}")
    return result.program
