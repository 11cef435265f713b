"""A call's result as it grows, for `for` and `async for` alike."""

import asyncio
import contextlib
import contextvars
import gc
import queue
import threading
import time
import weakref
from collections.abc import Callable, Generator
from concurrent import futures
from typing import Any, Generic, Self, TypeVar

from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import Listener, current, within
from promptflow_icl.core.threads import spawn
from promptflow_icl.core.trace import Run
from promptflow_icl.errors import DefinitionError, ParseError
from promptflow_icl.template.cited import Cited
from promptflow_icl.template.render import show

T = TypeVar("T")
R = TypeVar("R")

# Closing waits this long for the call to end, so that its cost is in the caller's trace.
_CLOSING_SECONDS = 1.0
_UNREAD_SECONDS = 0.5
_END: Any = object()
_collecting = threading.Lock()


class _Channel:
    """Items from the call's threads to one reader. `wake` tells a reader that is a task."""

    def __init__(self) -> None:
        self.items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.wake: Callable[[], object] = lambda: None
        self._check_at = 0.0
        self._patience = _UNREAD_SECONDS

    def put(self, item: Any) -> None:
        if self.items.empty():
            self._check_at = time.monotonic() + self._patience
        elif time.monotonic() > self._check_at:
            # A web server abandons a plain generator in a reference cycle when its client leaves.
            # Collecting that drops the stream, which stops the model. A slow reader is unharmed.
            self._patience *= 2
            self._check_at = time.monotonic() + self._patience
            _collect_garbage()
        self.items.put(item)
        with contextlib.suppress(RuntimeError):  # The reader's loop has closed.
            self.wake()


def _collect_garbage() -> None:
    """One collection serves all the streams that ask at about the same time."""

    def collect() -> None:
        gc.collect()
        time.sleep(_UNREAD_SECONDS)
        _collecting.release()

    if _collecting.acquire(blocking=False):
        threading.Thread(target=collect, daemon=True).start()


class Stream(Generator[T, None, None], Generic[T, R]):
    """The call starts with the first item. Closing or dropping the stream stops the model."""

    def __init__(self, work: Callable[[Callable[[T], None]], Run[R]]) -> None:
        self._work, self._channel, self._canceller = work, _Channel(), Canceller()
        self._outcome: futures.Future[Run[R]] | None = None
        self._ended = False
        # The call runs with the model that was set when the stream was made.
        with within():
            self._context = contextvars.copy_context()
        weakref.finalize(self, self._canceller.cancel)

    @property
    def run(self) -> Run[R]:
        """The typed value with its trace, once the stream has been read to its end."""
        if not (self._ended and self._outcome and self._outcome.done()):
            raise DefinitionError("A stream has its run only after it was read to its end.")
        return self._outcome.result()

    def send(self, value: None = None) -> T:
        if self._ended:
            raise StopIteration
        self._start()
        try:
            item: T = self._channel.items.get()
        except BaseException:  # Ctrl-C.
            self._stop()
            raise
        return self._end(StopIteration) if item is _END else item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if self._ended:
            raise StopAsyncIteration
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._channel.wake = lambda: loop.call_soon_threadsafe(arrived.set)
        if self._outcome is None and (task := asyncio.current_task()):
            # A web server whose client has left cancels the task, and never closes the stream.
            canceller = self._canceller
            task.add_done_callback(lambda done: canceller.cancel() if done.cancelled() else None)
        self._start(loop=loop)
        try:
            while self._channel.items.empty():
                await arrived.wait()
                arrived.clear()
        except BaseException:
            self._stop()
            raise
        item: T = self._channel.items.get()
        return self._end(StopAsyncIteration) if item is _END else item

    def close(self) -> None:
        self._stop()
        if self._outcome:
            futures.wait([self._outcome], _CLOSING_SECONDS)

    async def aclose(self) -> None:
        self._stop()
        await asyncio.to_thread(self.close)

    def throw(self, error: Any, value: Any = None, traceback: Any = None, /) -> T:
        self.close()
        raise error if value is None else value

    def _start(self, **changes: Any) -> None:
        if self._outcome:
            return
        # The thread must hold no reference to the stream, or dropping it would stop nothing.
        work, channel, canceller = self._work, self._channel, self._canceller
        parent = self._context.run(current).canceller

        def watched() -> Run[R]:
            with parent.watching(canceller), within(**changes):
                return work(channel.put)

        self._outcome = self._context.run(spawn, watched, canceller)
        self._outcome.add_done_callback(lambda _: channel.put(_END))

    def _stop(self) -> None:
        self._ended = True
        self._canceller.cancel()

    def _end(self, signal: type[Exception]) -> T:
        self._ended = True
        _ = self.run  # Raises what the call raised.
        raise signal


def say(text: str) -> None:
    """In a program: its answer so far, for a caller that streams it. The text may only grow."""
    if (listener := current().listener) and listener.on_text:
        listener.on_text(text)


def text_pieces(call: Callable[[Listener], Run[R]]) -> Stream[str, R]:
    def work(emit: Callable[[str], None]) -> Run[R]:
        sent = ""

        def on_text(text: str) -> None:
            nonlocal sent
            # A retry writes the same start again.
            if len(text) > len(sent) and text.startswith(sent):
                emit(text[len(sent) :])
                sent = text

        run = call(Listener(on_text=on_text))
        # What a program has said stands for a value that is not text.
        answer = sent if sent and not isinstance(run.value, str | Cited) else show(run.value)
        if not answer.startswith(sent):
            error = ParseError(f"The streamed text was not the answer, {answer[:200]!r}.")
            error.trace = run.trace
            raise error
        on_text(answer)
        return run

    return Stream(work)


def partial_values(call: Callable[[Listener], Run[R]]) -> Stream[R, R]:
    def work(emit: Callable[[R], None]) -> Run[R]:
        run = call(Listener(on_partial=emit))
        emit(run.value)
        return run

    return Stream(work)
