"""Cancelling a call cancels the requests that it has in flight."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any, TypeVar

from promptflow_icl.errors import Cancelled

T = TypeVar("T")


class Canceller:
    """Shared by the threads of one call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cancelled = False
        self._watched: set[Future[Any] | Canceller] = set()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            watched = list(self._watched)
        for each in watched:
            each.cancel()

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled("The call was cancelled.")

    @contextmanager
    def watching(self, work: "Future[Any] | Canceller") -> Iterator[None]:
        """Cancel `work` along with this call, and in any case when the block ends."""
        try:
            with self._lock:
                self.check()
                self._watched.add(work)
            yield
        finally:
            work.cancel()
            with self._lock:
                self._watched.discard(work)

    def wait(self, future: Future[T]) -> T:
        with self.watching(future):
            try:
                return future.result()
            except CancelledError:
                raise Cancelled("The call was cancelled.") from None
