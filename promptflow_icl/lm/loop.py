"""The one background event loop that does all HTTP."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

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


async def gather(works: Iterable[Awaitable[T]]) -> list[T]:
    """The results in order. The first error cancels the rest."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Shared(Generic[T]):
    """Work that is never under way twice: a caller joins the run in progress, or starts one."""

    _task: asyncio.Task[T] | None = None

    async def join(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._task
        if task is None or task.get_loop() is not asyncio.get_running_loop():
            task = self._task = asyncio.create_task(self._run(work))
            # Its error counts as seen, even if every caller has left.
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(task)

    async def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        try:
            return await work()
        finally:
            self._task = None


def _start() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="icl-http", daemon=True).start()
            _loops[os.getpid()] = loop
        return _loops[os.getpid()]


def _unlock_in_child() -> None:
    global _starting
    _starting = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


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
