"""The one background event loop that does all HTTP."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

# By process, since a forked child inherits its parent's loop but not the thread that runs it.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


def spawn(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start `work` on the loop. Cancelling the future cancels it."""
    return asyncio.run_coroutine_threadsafe(work, _loops.get(os.getpid()) or _start())


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the loop and wait for it. Not for use on the loop's own thread."""
    future = spawn(work)
    try:
        return future.result()
    finally:
        future.cancel()  # Ctrl-C must not leave the request running.


def _start() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="icl-http", daemon=True).start()
            _loops[os.getpid()] = loop
        return _loops[os.getpid()]


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


@atexit.register
def _drain() -> None:
    if os.getpid() in _loops:
        with contextlib.suppress(TimeoutError):
            spawn(_cancel_others()).result(timeout=0.5)
