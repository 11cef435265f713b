"""The `icl` command. It imports only the subcommand that is asked for, so that it starts fast."""

import pkgutil
import sys
from typing import Annotated

import typer

from promptflow_icl.cli.output import new_app, run_app

# Each is a function or a Typer app in this package, with its line in `icl --help`.
COMMANDS = {
    "run": ("run:run", "Run a bundled program."),
    "check": ("check:check", "Show what a model's server can do."),
    "index": ("index:index_app", "Build, update and inspect indexes."),
    "search": ("index:search", "Find the passages that best match a query."),
    "serve": ("serve:serve", "Serve documents or a program: a chat page and an HTTP API."),
    "ask": ("assistant:ask", "Answer a question from documents, with citations."),
    "chat": ("assistant:chat", "Hold a conversation about documents."),
    "eval": ("evaluation:evaluate_program", "Score a step or program on labelled examples."),
    "compare": ("evaluation:compare", "Show how much one run gains over another."),
    "report": ("evaluation:report", "Write a run's scores and traces as one HTML file."),
    "lab": ("lab:lab_app", "Find out what demonstrations do, on your own task and model."),
}
# Everything after the program's name is the program's, --help included.
_PASS_ON = {"allow_extra_args": True, "allow_interspersed_args": False}


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("promptflow_icl"))
        raise typer.Exit


def main() -> None:
    app = new_app(
        no_args_is_help=True, help="Prompt programs for local models.\n\nExample: icl run hotpotqa"
    )

    @app.callback()
    def options(
        _: Annotated[
            bool, typer.Option("--version", callback=_version, help="Print the version.")
        ] = False,
    ) -> None: ...

    asked = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    for name, (target, summary) in COMMANDS.items():
        found = pkgutil.resolve_name(f"{__package__}.{target}") if name == asked else lambda: None
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name)
        else:
            settings = _PASS_ON if name == "run" else None
            app.command(name, short_help=summary, context_settings=settings)(found)
    run_app(app, "icl")
