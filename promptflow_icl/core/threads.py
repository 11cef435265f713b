"""Runs plain functions side by side, on threads that inherit the caller's scope."""

import asyncio
import contextvars
import gc
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import current, within
from promptflow_icl.lm.backend import patient

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_CONCURRENCY = 64
MAX_CONCURRENCY = 4096

# Only outermost calls wait for a thread here. A nested one that did could wait for its own parent.
_awaited = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="icl-acall")
_tuning_collector = threading.Lock()


def _in_scope(
    work: Callable[..., R], canceller: Canceller, *, waits: bool = False
) -> Callable[..., R]:
    with within(canceller=canceller):
        context = contextvars.copy_context()
    if waits:
        context.run(patient.set, True)
    return lambda *arguments: context.copy().run(work, *arguments)


def _settle(future: Future[R], work: Callable[..., R], *arguments: Any) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)


def spawn(work: Callable[[], R], canceller: Canceller) -> Future[R]:
    future: Future[R] = Future()
    # Daemon threads, so that Ctrl-C does not wait for users' code to return.
    threading.Thread(target=_settle, args=(future, _in_scope(work, canceller)), daemon=True).start()
    return future


@contextmanager
def _collector_sized_for(in_flight: int) -> Iterator[None]:
    """Collect Python's middle generation once in a few rounds of calls, when most have ended.

    Reading every call in flight again and again would take a third of the CPU.
    """
    if not _tuning_collector.acquire(blocking=False):
        yield
        return
    young, middle, old = gc.get_threshold()
    try:
        gc.set_threshold(young, max(middle, in_flight), old)
        yield
    finally:
        gc.set_threshold(young, middle, old)
        _tuning_collector.release()


def as_finished(
    work: Callable[[T], R], items: Iterable[T], limit: int
) -> Generator[tuple[int, Future[R]], None, None]:
    """Each item's position and outcome as it ends, with at most `limit` under way.

    Items are drawn as they are needed. Closing the generator cancels the rest.
    """
    check_count("concurrency", limit, most=MAX_CONCURRENCY)
    canceller = Canceller()
    scoped = _in_scope(work, canceller, waits=current().trace is None)
    waiting: queue.SimpleQueue[tuple[int, T] | None] = queue.SimpleQueue()
    finished: queue.SimpleQueue[tuple[int, Future[R]]] = queue.SimpleQueue()

    closed = False

    def serve() -> None:
        for position, item in iter(waiting.get, None):
            if closed:
                return
            outcome: Future[R] = Future()
            _settle(outcome, scoped, item)
            finished.put((position, outcome))

    numbered, threads, ahead = enumerate(items), 0, 0
    with current().canceller.watching(canceller), _collector_sized_for(limit):
        try:
            for entry in itertools.islice(numbered, limit):
                waiting.put(entry)
                threading.Thread(target=serve, daemon=True).start()
                threads += 1
            # Among hundreds of threads, one that need not sleep between items saves a tenth.
            for entry in itertools.islice(numbered, limit if limit > DEFAULT_CONCURRENCY else 0):
                waiting.put(entry)
                ahead += 1
            for entry in numbered:
                yield finished.get()
                waiting.put(entry)
            for _ in range(threads + ahead):
                yield finished.get()
        finally:
            closed = True
            for _ in range(threads):
                waiting.put(None)


def each(work: Callable[[T], R], items: list[T], limit: int = DEFAULT_CONCURRENCY) -> list[R]:
    """The results in order. The first error cancels the rest."""
    if len(items) <= 1:
        return list(map(work, items))
    with closing(as_finished(work, items, limit)) as outcomes:
        results = {position: outcome.result() for position, outcome in outcomes}
    return [results[position] for position in range(len(items))]


async def awaited(work: Callable[[], R]) -> R:
    canceller, scope = Canceller(), current()
    with scope.canceller.watching(canceller):
        if scope.trace is None:
            return await asyncio.wrap_future(_awaited.submit(_in_scope(work, canceller)))
        return await asyncio.wrap_future(spawn(work, canceller))
