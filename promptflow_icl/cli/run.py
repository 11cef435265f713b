"""`icl run`."""

import importlib.util
import sys
from typing import Annotated

import typer

from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import bundled

_PROGRAMS = {path.stem: path for path in sorted(bundled("programs").glob("*.py"))}


def run(
    context: typer.Context,
    program: Annotated[str, typer.Argument(help=f"{', '.join(_PROGRAMS)}; then its own flags.")],
) -> None:
    """Run a bundled program.

    Example: icl run hotpotqa --data dev --limit 200 --setting distractor
    """
    if program not in _PROGRAMS:
        raise DefinitionError(f"There is no program '{program}'. Choose: {', '.join(_PROGRAMS)}.")
    sys.argv = [f"icl run {program}", *context.args]
    # Unlike runpy, this leaves argv[0] alone, which the program's help shows.
    spec = importlib.util.spec_from_file_location("__main__", _PROGRAMS[program])
    assert spec and spec.loader
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
