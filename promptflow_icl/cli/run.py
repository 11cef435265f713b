"""`icl run`."""

import importlib.util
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
    sys.argv = [f"icl run {program}", *context.args]
    # Unlike runpy, this leaves argv[0] alone, which the program's help shows.
    spec = importlib.util.spec_from_file_location("__main__", programs[program])
    assert spec and spec.loader
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
