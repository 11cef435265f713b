"""The progress bar that all long jobs share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress(
    description: str, total: int | None, *, done: int = 0, show: bool = True
) -> Iterator[Callable[[int], None]]:
    """Give a function that advances a bar on stderr. The bar shows on a terminal only."""
    # rich takes a tenth of a second to import, which a single call should not pay.
    from rich import progress as bars

    console = _console()
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (show and (console.is_terminal or console.is_jupyter)),
    ) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)


@functools.cache
def _console() -> Any:
    """One for all bars, so that a job's bar is drawn below that of the job around it."""
    from rich.console import Console

    return Console(stderr=True)
