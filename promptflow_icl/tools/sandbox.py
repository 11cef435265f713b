"""Runs a model's Python in Monty: an interpreter of its own, with no files and no network."""

import os
import threading
from collections.abc import Mapping
from typing import Any

from promptflow_icl.errors import needs_extra

_MAX_PRINTED_BYTES = 2**20
# Each run is a process, and its time limit is only fair while it has a core.
_cores = threading.BoundedSemaphore(os.cpu_count() or 1)


class Crashed(Exception):
    """The code raised an error, or passed a limit."""


def check_installed() -> None:
    with needs_extra("program_of_thought", "sandbox"):
        import pydantic_monty  # noqa: F401


def run_code(
    code: str, variables: Mapping[str, Any], result: str, seconds: float, megabytes: int
) -> Any:
    """The value that the code leaves in the variable `result`."""
    import pydantic_monty as monty

    limits = monty.ResourceLimits(
        max_feed_duration_secs=seconds, max_total_sleep_secs=0.0, max_memory=megabytes * 2**20
    )
    printed = monty.CollectString(_MAX_PRINTED_BYTES)
    try:
        with (
            _cores,
            monty.Monty(max_processes=1, request_timeout=seconds + 5) as pool,
            pool.checkout(limits=limits) as session,
        ):
            session.feed_run(code, inputs=dict(variables), print_callback=printed)
            return session.feed_run(result)
    except monty.MontyError as error:
        raise Crashed(str(error)[:500]) from None
