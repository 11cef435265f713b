"""The thread that owns a torch model or a GPU index, and batches the calls made to it."""

import atexit
import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

In = TypeVar("In")
Out = TypeVar("Out")

_IDLE_SECONDS = 1.0

# Each model already uses every core, so two that ran at once would only slow each other.
# Loading a model holds it too, since transformers patches global state while it builds one.
compute = threading.Lock()
_workers: "weakref.WeakSet[Worker[Any, Any]]" = weakref.WeakSet()


@dataclass(eq=False)
class Job(Generic[In, Out]):
    """One call. Its future stays pending until the end, so a caller can cancel it at any time."""

    item: In
    future: Future[Out] = field(default_factory=Future)

    def finish(self, result: Out) -> None:
        with contextlib.suppress(InvalidStateError):
            self.future.set_result(result)

    def fail(self, error: BaseException) -> None:
        with contextlib.suppress(InvalidStateError):
            self.future.set_exception(error)


class Worker(Generic[In, Out]):
    """Runs `handle` on whatever jobs are waiting. `handle` finishes or fails each of them."""

    def __init__(self, handle: Callable[[Sequence[Job[In, Out]]], None], batch: int = 32) -> None:
        self._handle = handle
        self._batch = batch
        self._reset()
        _workers.add(self)

    def _reset(self) -> None:
        self._waiting: queue.SimpleQueue[Job[In, Out]] = queue.SimpleQueue()
        self._running: list[Job[In, Out]] = []
        self._state = threading.Lock()
        self._alive = False

    def submit(self, item: In) -> Future[Out]:
        job: Job[In, Out] = Job(item)
        with self._state:
            self._waiting.put(job)
            if not self._alive:
                self._alive = True
                threading.Thread(target=self._serve, name="icl-worker", daemon=True).start()
        return job.future

    def _serve(self) -> None:
        while True:
            try:
                self._running = [self._waiting.get(timeout=_IDLE_SECONDS)]
            except queue.Empty:
                # An idle thread ends, or it would keep an unused model in memory for ever.
                with self._state:
                    if self._waiting.empty():
                        self._alive = False
                        return
                continue
            with compute:
                while len(self._running) < self._batch and not self._waiting.empty():
                    self._running.append(self._waiting.get())
                self._run([job for job in self._running if not job.future.cancelled()])
            self._running = []

    def _run(self, jobs: Sequence[Job[In, Out]]) -> None:
        try:
            if jobs:
                self._handle(jobs)
        except Exception as error:
            for job in jobs:
                job.fail(error)


def _reset_in_child() -> None:
    """A forked child has its parent's models, but neither its threads nor its calls."""
    if compute.locked():
        compute.release()
    for worker in list(_workers):
        worker._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)


@atexit.register
def _halt() -> None:
    """Stop between two forward passes: a thread left inside torch at exit aborts the process."""
    for worker in list(_workers):
        for job in worker._running:
            job.future.cancel()
    compute.acquire(timeout=30)
