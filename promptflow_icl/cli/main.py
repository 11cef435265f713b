"""The `icl` command and its subcommands."""

import runpy
import sys
from typing import Annotated

import typer

from promptflow_icl.cli.evaluation import compare, evaluate_program, report
from promptflow_icl.cli.index import index_app, search
from promptflow_icl.cli.output import new_app, run_app
from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import bundled

app = new_app(
    no_args_is_help=True,
    help="Prompt programs for local models.\n\nExample: icl run hotpotqa",
)


@app.command(
    # Everything after the program's name is the program's, --help included.
    context_settings={"allow_extra_args": True, "allow_interspersed_args": False}
)
def run(
    context: typer.Context,
    program: Annotated[str, typer.Argument(help="A bundled program, then its own flags.")],
) -> None:
    """Run a bundled program.

    Example: icl run hotpotqa --data dev --limit 200
    """
    programs = {path.stem: path for path in sorted(bundled("programs").glob("*.py"))}
    if program not in programs:
        raise DefinitionError(f"There is no program '{program}'. Choose: {', '.join(programs)}.")
    sys.argv = [str(programs[program]), *context.args]
    runpy.run_path(sys.argv[0], run_name="__main__")


app.add_typer(index_app, name="index")
app.command()(search)
app.command("eval")(evaluate_program)
app.command()(compare)
app.command()(report)


def main() -> None:
    run_app(app, "icl")
