"""Names for what a folder was written by."""

import inspect
from collections.abc import Callable
from typing import Any

from promptflow_icl.core.step import Step
from promptflow_icl.plain import digest
from promptflow_icl.types import LM


def describe(program: Step[..., Any]) -> dict[str, Any]:
    return {program.name: list(inspect.signature(program).parameters)}


def describe_lm(lm: LM) -> str:
    """Not a server's address: a run may resume on the same model at another port."""
    options = getattr(lm, "options", None)
    return f"{lm.info.name} ({lm.info.mode}{f', options {digest(options)}' if options else ''})"


def describe_function(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
