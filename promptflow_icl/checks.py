"""Checks of a caller's options and data, which every layer words alike."""

import difflib
from typing import Any

from pydantic import ValidationError

from promptflow_icl.errors import DefinitionError


def check_count(name: str, value: int, least: int = 1, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise DefinitionError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise DefinitionError(f"{name} is {value:,}, and the limit is {most:,}.")


def refuse_unknown(given: Any, known: list[str], what: str) -> None:
    for name in given:
        if name not in known:
            problem = f"unknown {what} '{name!s:.80}'."
            if close := difflib.get_close_matches(str(name), known, 1):
                raise DefinitionError(f"{problem} Did you mean '{close[0]}'?")
            raise DefinitionError(f"{problem} Known: {', '.join(known)}." if known else problem)


def explain(error: ValueError) -> str:
    """A validation error in one line, without pydantic's links."""
    if not isinstance(error, ValidationError):
        return str(error)
    faults = ((".".join(map(str, e["loc"]))[:80], e["msg"]) for e in error.errors()[:5])
    return "; ".join(f"{place}: {message}" if place else message for place, message in faults)
