"""`icl run`."""

import runpy
import sys
from typing import Annotated

import typer

from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import bundled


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
