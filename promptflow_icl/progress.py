"""The progress bar that all long jobs share."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_REDRAW_SECONDS = 0.2
# Set by a thread whose jobs nobody waits for: its bars would draw over what the user types.
in_background = ContextVar("in_background", default=False)


@contextmanager
def progress(
    description: str, total: int | None, *, done: int = 0, show: bool = True
) -> Iterator[Callable[[int], None]]:
    """Give a function that advances a bar, which shows on a terminal's stderr or in a notebook."""
    # rich takes a tenth of a second to import, which a single call should not pay.
    from rich import progress as bars

    console, show = _console(), show and not in_background.get()
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    advance = functools.partial(bar.advance, bar.add_task(description, total=total, completed=done))
    if show and console.is_jupyter:
        yield from _in_notebook(bar, advance)
    elif show and console.is_terminal:
        with bar:
            yield advance
    else:
        yield lambda steps: None


def announce(text: str) -> None:
    """Explain a long wait, wherever a bar would show."""
    if _console().is_terminal or _console().is_jupyter:
        print(text, file=sys.stderr)  # Any bar or spinner moves below it.


def _in_notebook(bar: Any, advance: Callable[[int], None]) -> Iterator[Callable[[int], None]]:
    """rich's own way needs ipywidgets, and prints a warning without it."""
    from IPython.display import display

    shown, drawn = display(bar, display_id=True), time.monotonic()

    def redraw(steps: int) -> None:
        nonlocal drawn
        advance(steps)
        if time.monotonic() - drawn > _REDRAW_SECONDS:
            drawn = time.monotonic()
            shown.update(bar)

    try:
        yield redraw
    finally:
        shown.update({}, raw=True)


@functools.cache
def _console() -> Any:
    """One for all bars, so that a job's bar is drawn below that of the job around it."""
    from rich.console import Console

    return Console(stderr=True)
