"""Runs plain functions side by side, on threads that inherit the caller's scope."""

import contextvars
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import configured, current, within
from promptflow_icl.lm.backend import wait_for_restart
from promptflow_icl.types import LM

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_CONCURRENCY = 64
MAX_CONCURRENCY = 4096


def in_scope(
    work: Callable[..., R], canceller: Canceller, *, waits_for_restart: bool = False
) -> Callable[..., R]:
    """The work, for any thread, with the scope of this one."""
    with within(canceller=canceller):
        context = contextvars.copy_context()
    if waits_for_restart:
        context.run(wait_for_restart.set, True)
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
    threading.Thread(target=_settle, args=(future, in_scope(work, canceller)), daemon=True).start()
    return future


def as_finished(
    work: Callable[[T], R], items: Iterable[T], limit: int
) -> Generator[tuple[int, Future[R]], None, None]:
    """Each item's position and outcome as it ends, with at most `limit` under way.

    Items are drawn as they are needed. Closing the generator cancels the rest.
    """
    check_count("concurrency", limit, most=MAX_CONCURRENCY)
    canceller = Canceller()
    scoped = in_scope(work, canceller, waits_for_restart=current().trace is None)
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

    numbered, threads = enumerate(items), 0
    with current().canceller.watching(canceller):
        try:
            for entry in itertools.islice(numbered, limit):
                waiting.put(entry)
                threading.Thread(target=serve, daemon=True).start()
                threads += 1
            for entry in numbered:
                yield finished.get()
                waiting.put(entry)
            for _ in range(threads):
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


def default_concurrency(own: LM | str | None = None) -> int:
    """Enough calls at once to keep the model's connection busy."""
    lm = (own and (current().override or own)) or current().lm or configured()
    return min(MAX_CONCURRENCY, max(DEFAULT_CONCURRENCY, getattr(lm, "concurrency", 0)))
