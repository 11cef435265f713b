"""Flags that several commands and programs share."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from promptflow_icl.core import saved


def _replaceable(path: Path | None) -> Path | None:
    """A name that `save` would refuse is refused now, before the work that it is to keep."""
    if path:
        saved.check_replaceable(path)
    return path


JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
RayFlag = Annotated[
    str | None,
    typer.Option("--ray", metavar="ADDRESS", help="Run on Ray: local, or a cluster's HOST:PORT."),
]
LMFlag = Annotated[
    str | None,
    typer.Option(
        "--lm",
        help="The model: URL, URL#MODEL, vllm:MODEL or hf:MODEL. Default: ICL_LM, or embedded.",
        show_default=False,
    ),
]
TimeoutFlag = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", help="How long to wait for the model's reply."),
]
ThinkingFlag = Annotated[
    bool | None,
    typer.Option(
        "--thinking/--no-thinking",
        help="Let the model think first, if it has a switch for that. Default: off.",
        show_default=False,
    ),
]
ServerFlag = Annotated[
    str | None, typer.Option("--embedder", help="For an index that a server embedded, its URL.")
]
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


def listed(given: list[str] | None) -> list[str]:
    """The names of a flag that is repeated, or has commas."""
    names = (name.strip() for text in given or () for name in text.split(","))
    return list(dict.fromkeys(filter(None, names)))


def columns_of(given: list[str] | None) -> dict[str, str]:
    if loose := next((text for text in given or () if "=" not in text), None):
        raise typer.BadParameter(f"'{loose}' is not NAME=COLUMN.", param_hint="--column")
    return {name.strip(): column for name, _, column in (c.partition("=") for c in given or ())}
