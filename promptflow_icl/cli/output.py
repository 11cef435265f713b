"""How every command prints: results on stdout, remarks and mistakes on stderr."""

import json
import sys
from typing import Annotated, Any

import typer
from rich.console import Console

from promptflow_icl.errors import Error

# Users' text is printed as it is: brackets are not markup, and colons are not emoji.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]


def new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, **options)


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def run_app(app: typer.Typer, name: str | None = None) -> None:
    """Run a command line, and turn a user's mistake into one message and exit status 1."""
    try:
        app(prog_name=name)
    except Error as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(1)
