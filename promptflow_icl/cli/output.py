"""How every command prints: results on stdout, remarks and mistakes on stderr."""

import json
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from promptflow_icl.errors import Error
from promptflow_icl.lm.connect import DEFAULT_MODEL, connect
from promptflow_icl.types import LM

# Users' text is printed as it is: brackets are not markup, and colons are not emoji.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
LMFlag = Annotated[
    str | None,
    typer.Option(
        "--lm",
        help="The model: a server's URL, vllm:MODEL or hf:MODEL. Default: ICL_LM, or embedded.",
        show_default=False,
    ),
]


def new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, **options)


def new_table(*headings: str, caption: str | None = None) -> Table:
    """On a narrow terminal its cells fold, so that no figure is cut off."""
    columns = (Column(heading, overflow="fold") for heading in headings)
    return Table(
        *columns, caption=caption, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False
    )


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def open_lm(spec: str | None, default: str = DEFAULT_MODEL) -> tuple[LM, bool]:
    """Connect to the model and name it. Also tells whether it runs in this process."""
    spec = spec or os.environ.get("ICL_LM") or default
    model, embedded = connect(spec), spec.startswith("hf:")
    err.print(f"Model: {model.info.name}{' (embedded)' * embedded}", style="dim")
    return model, embedded


def run_app(app: typer.Typer, name: str | None = None) -> None:
    """Run a command line, and turn a user's mistake into one message and exit status 1."""
    warnings.showwarning = lambda message, *_, **__: err.print(
        f"Warning: {message}", style="yellow"
    )
    try:
        app(prog_name=name)
    except Error as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(1)
