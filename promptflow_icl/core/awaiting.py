"""The two bridges between the core, which runs on threads, and users' async code."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import current, within
from promptflow_icl.core.threads import in_scope, spawn

T = TypeVar("T")

_MAX_AWAITED_AT_ONCE = 1024
_pool: ThreadPoolExecutor
# For callers with no loop. They last, since an async client stays tied to its first loop.
_own_loops: list[asyncio.AbstractEventLoop]
_starting: threading.Lock


def _reset() -> None:
    """A forked child has none of its parent's threads."""
    global _pool, _own_loops, _starting
    _pool = ThreadPoolExecutor(_MAX_AWAITED_AT_ONCE, thread_name_prefix="icl-acall")
    _own_loops, _starting = [], threading.Lock()


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


async def on_thread(work: Callable[[], T]) -> T:
    """From async code into the core. Coroutines that the work meets come back to this loop."""
    canceller, scope = Canceller(), current()
    with scope.canceller.watching(canceller):
        with within(loop=asyncio.get_running_loop()):
            # A nested call that waited for the pool could be waiting for its own parent.
            future = (
                spawn(work, canceller) if scope.trace else _pool.submit(in_scope(work, canceller))
            )
        return await asyncio.wrap_future(future)


def resolved(value: T | Awaitable[T]) -> T:
    """From the core into async code: the value, awaited if it needs to be."""
    if not inspect.isawaitable(value):
        return value
    loop = _usable_loop()

    async def awaited() -> Any:
        return await value

    with within(loop=loop):
        result: T = current().canceller.wait(asyncio.run_coroutine_threadsafe(awaited(), loop))
    return result


def blocked_loops() -> tuple[asyncio.AbstractEventLoop, ...]:
    """A plain call blocks the loop that runs in its thread, and all that its callers block."""
    running = asyncio._get_running_loop()
    return (*current().blocked_loops, running) if running else current().blocked_loops


def _usable_loop() -> asyncio.AbstractEventLoop:
    loop, blocked = current().loop, blocked_loops()
    if loop and loop.is_running() and loop not in blocked:
        return loop
    # A loop only ever waits for a deeper one, so two calls cannot wait for each other.
    return _own_loop(sum(loop in blocked for loop in _own_loops))


def _own_loop(depth: int) -> asyncio.AbstractEventLoop:
    with _starting:
        while len(_own_loops) <= depth:
            loop, running = asyncio.new_event_loop(), threading.Event()
            loop.call_soon(running.set)
            threading.Thread(target=loop.run_forever, name="icl-async", daemon=True).start()
            running.wait()
            _own_loops.append(loop)
        return _own_loops[depth]
