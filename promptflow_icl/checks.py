"""Checks of a caller's options, which every layer words alike."""

import difflib
from typing import Any

from promptflow_icl.errors import DefinitionError


def check_count(name: str, value: int, least: int = 1, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise DefinitionError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value > most:
        raise DefinitionError(f"{name} is {value:,}, and the limit is {most:,}.")


def refuse_unknown(given: Any, known: list[str], what: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            advice = f"Did you mean '{close[0]}'?" if close else f"Known: {', '.join(known)}."
            raise DefinitionError(f"unknown {what} '{name!s:.80}'. {advice * bool(known)}".strip())
