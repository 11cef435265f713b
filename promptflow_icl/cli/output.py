"""How every command prints: results on stdout, remarks and mistakes on stderr."""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from promptflow_icl.errors import Error

_CONTROLS = dict.fromkeys((*range(9), *range(11, 32), *range(127, 160)))


class _InertConsole(Console):
    """What a document, a model or a server wrote never reaches the terminal as escape sequences."""

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterator[Segment]:
        for text, style, control in super().render(renderable, options):
            yield Segment(text if control else text.translate(_CONTROLS), style, control)


# Users' text is printed as it is: brackets are not markup, and colons are not emoji.
out = _InertConsole(markup=False, emoji=False, highlight=False)
err = _InertConsole(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


def new_app(**options: Any) -> typer.Typer:
    # Plain help starts in half the time of rich's, and reads the same in a pipe.
    return typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **options
    )


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def run_app(app: typer.Typer, name: str | None = None) -> None:
    """Run a command line, and turn a user's mistake into one message and exit status 1."""
    warnings.showwarning = lambda message, *_, **__: err.print(
        f"Warning: {message}", style="yellow"
    )
    try:
        app(prog_name=name or Path(sys.argv[0]).name)
    except Error as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(1)
